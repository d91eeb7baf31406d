// Keeps the user's place in the URL's fragment, so that reload, Back and a pasted link work.

/** The choices that make up a place, with the values that are left out of the URL. */
export const NOWHERE = {
  run: null,
  layer: null,
  epoch: null,
  view: "findings",
  concept: null,
  neuron: null,
  evidence: null,
  by: "runs",
  other: null,
  otherLayer: null,
  a: null,
  b: null,
};
const SLIDING_MILLISECONDS = 120; // browsers limit how often the URL may change

/** `host` is the window with the URL. TensorBoard uses the fragment too, so there our names get a `prefix`. */
export function addressBar(host, prefix = "") {
  const parts = () => host.location.hash.slice(1).split("&").filter(Boolean);
  const fieldOf = (part) => Object.keys(NOWHERE).find((field) => part.startsWith(`${prefix}${field}=`));
  let [last, wasSliding, waiting, timer] = [{}, false, null, null];

  function read() {
    const place = { ...NOWHERE };
    for (const part of parts().filter(fieldOf)) place[fieldOf(part)] = decoded(part.slice(part.indexOf("=") + 1));
    return { ...place, neuron: /^\d+$/.test(place.neuron) ? Number(place.neuron) : null };
  }

  function set(method, place) {
    const own = Object.entries(place).filter(([field, value]) => value !== NOWHERE[field]);
    const words = own.map(([field, value]) => `${prefix}${field}=${encodeURIComponent(String(value).toWellFormed())}`);
    const url = new URL(host.location.href);
    url.hash = [...parts().filter((part) => !fieldOf(part)), ...words].join("&");
    if (url.href !== host.location.href) host.history[method](host.history.state, "", url.href);
  }

  function flush() {
    clearTimeout(timer);
    if (waiting) set("replaceState", waiting);
    waiting = null;
  }

  /** A move of the user's is a step that Back undoes. A whole slide through the epochs is one step. */
  function write(place, isMove) {
    const changed = Object.keys(place).filter((field) => place[field] !== last[field]);
    const isSliding = isMove && String(changed) === "epoch";
    last = place;
    if (!changed.length) return;
    if (isSliding && wasSliding) {
      waiting = place;
      clearTimeout(timer);
      timer = setTimeout(flush, SLIDING_MILLISECONDS);
      return;
    }
    flush();
    set(isMove ? "pushState" : "replaceState", place);
    wasSliding = isSliding;
  }

  function listen(arrive) {
    host.addEventListener("popstate", () => {
      [last, wasSliding, waiting] = [{}, false, null];
      arrive(read());
    });
  }

  return { read, write, listen };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a link that was cut short
  }
}
