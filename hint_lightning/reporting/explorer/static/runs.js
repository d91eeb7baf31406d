// What runs are called in links and in menus.

const METHODS = { causal: "causal concepts", bottleneck: "concept bottleneck", min_entropy: "min-entropy regions" };
const LONGEST = 40;

export const methodName = (method) => METHODS[method] ?? method;
export const byName = (a, b) => a.localeCompare(b, "en", { numeric: true });

/** A run's `key` stays the same when its folder moves, or goes into a file. */
export function withKeys(runs) {
  return runs.map((run) => ({ ...run, key: run.method === "hint" ? run.name : `${run.name}:${run.method}` }));
}

/** Entries for a menu, each with the whole name as its title. */
export function runOptions(runs) {
  const short = shortNames(runs.map(({ name }) => name));
  const entry = ({ key, name, method }) => {
    const suffix = method === "hint" ? "" : ` · ${methodName(method)}`;
    return [key, short.get(name) + suffix, name + suffix];
  };
  return runs.map(entry).sort((a, b) => byName(a[2], b[2]));
}

/** Map each name to a short one that keeps whatever tells it from the others. */
export function shortNames(names) {
  const unique = [...new Set(names)];
  const pieces = unique.map((name) => name.match(/[^/_=, -]{1,16}[/_=, -]*|[/_=, -]+/g) ?? []);
  const short = pieces.map((own) => shorten(own, pieces));
  const isShared = (text) => short.indexOf(text) !== short.lastIndexOf(text);
  return new Map(unique.map((name, index) => [name, isShared(short[index]) ? name : short[index]]));
}

/** Keep the first piece that differs from each other name, and then as many of its neighbours as fit. */
function shorten(own, all) {
  const firsts = all.map((other) => own.findIndex((piece, place) => piece !== other[place]));
  const kept = new Set(firsts.filter((place) => place >= 0));
  const anchors = [...kept, own.length - 1];
  const distance = (place) => Math.min(...anchors.map((anchor) => Math.abs(anchor - place) + (place > anchor) / 2));
  let room = LONGEST - [...kept].reduce((length, place) => length + own[place].length, 0);
  for (const place of [...own.keys()].filter((i) => !kept.has(i)).sort((a, b) => distance(a) - distance(b))) {
    room -= own[place].length;
    if (room >= 0) kept.add(place);
  }
  const gap = (place) => (place === 0 || kept.has(place - 1) ? "…" : "");
  return own.map((piece, place) => (kept.has(place) ? piece : gap(place))).join("");
}
