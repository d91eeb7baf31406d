// Keeps the user's place in the URL's fragment, so that reload, Back and a pasted link work.

/** The choices that make up a place, with the values that are left out of the URL. */
export const DEFAULT_PLACE = {
  run: null,
  layer: null,
  epoch: null,
  view: "findings",
  concept: null,
  neuron: null,
  evidence: null,
  search: "",
  neuronCount: "40",
  neuronOrder: "grouped",
  conceptOrder: "hierarchy",
  linkCount: "3",
  patternOrder: "agreement",
  by: "runs",
  other: null,
  otherLayer: null,
  a: null,
  b: null,
};

/** The entries of the menus whose choices are part of a place, as `[value, text]`. */
export const MENU_ENTRIES = {
  neuronCount: [
    ["40", "top 40"],
    ["160", "top 160"],
    ["Infinity", "all"],
  ],
  neuronOrder: [
    ["grouped", "by best concept"],
    ["concept", "by chosen concept"],
    ["total", "by total"],
    ["index", "by index"],
  ],
  conceptOrder: [
    ["hierarchy", "by hierarchy"],
    ["readability", "by readability"],
    ["selectivity", "by selectivity"],
    ["neuron", "by chosen neuron"],
    ["name", "by name"],
  ],
  linkCount: ["1", "3", "5", "10"].map((number) => [number, number]),
  patternOrder: ["agreement", "share", "gain", "push"].map((order) => [order, `by ${order}`]),
};

const PAUSE_MILLISECONDS = 120; // browsers limit how often the URL may change

/** `host` is the window with the URL. TensorBoard uses the fragment too, so there our names get a `prefix`. */
export function addressBar(host, prefix = "") {
  let lastReplaced = -Infinity;
  let waitingPlace = null;
  let timer = null;

  const pairs = () => host.location.hash.slice(1).split("&").filter(Boolean);
  const fieldOf = (pair) => Object.keys(DEFAULT_PLACE).find((field) => pair.startsWith(`${prefix}${field}=`));

  function read() {
    const place = { ...DEFAULT_PLACE };
    for (const pair of pairs().filter(fieldOf)) {
      place[fieldOf(pair)] = decodeValue(pair.slice(pair.indexOf("=") + 1));
    }
    for (const [field, entries] of Object.entries(MENU_ENTRIES)) {
      if (!entries.some(([value]) => value === place[field])) place[field] = DEFAULT_PLACE[field];
    }
    place.neuron = /^\d+$/.test(place.neuron) ? Number(place.neuron) : null;
    return place;
  }

  /** The whole URL of a place. What else the fragment holds is kept. */
  function urlOf(place) {
    const kept = pairs().filter((pair) => !fieldOf(pair));
    for (const [field, value] of Object.entries(place)) {
      if (value === DEFAULT_PLACE[field]) continue;
      kept.push(`${prefix}${field}=${encodeURIComponent(String(value).toWellFormed())}`);
    }
    const url = new URL(host.location.href);
    url.hash = kept.join("&");
    return url.href;
  }

  function flush() {
    clearTimeout(timer);
    const url = waitingPlace && urlOf(waitingPlace);
    waitingPlace = null;
    if (!url || url === host.location.href) return;
    host.history.replaceState(host.history.state, "", url);
    lastReplaced = performance.now();
  }

  /** Go to a place in a step that Back undoes. */
  function push(place) {
    flush();
    const url = urlOf(place);
    if (url !== host.location.href) host.history.pushState(host.history.state, "", url);
  }

  /** Change the place within the present step. */
  function replace(place) {
    waitingPlace = place;
    clearTimeout(timer);
    if (performance.now() - lastReplaced >= PAUSE_MILLISECONDS) flush();
    else timer = setTimeout(flush, PAUSE_MILLISECONDS);
  }

  function listen(arrive) {
    host.addEventListener("popstate", () => {
      waitingPlace = null;
      arrive(read());
    });
  }

  return { read, urlOf, push, replace, listen };
}

function decodeValue(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a link that was cut short
  }
}
