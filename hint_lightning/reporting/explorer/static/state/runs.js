// What runs are called in links and in menus, and how one is opened.
import { sum } from "../ui/words.js";

const METHOD_NAMES = {
  causal: "causal concepts",
  bottleneck: "concept bottleneck",
  min_entropy: "min-entropy regions",
};
const LONGEST_NAME = 40;
const PIECE = /[^/_=, -]{1,16}[/_=, -]*|[/_=, -]+/g;

export const methodName = (method) => METHOD_NAMES[method] ?? method;
export const byName = (a, b) => a.localeCompare(b, "en", { numeric: true });

/** A run's `key` stays the same when the log directory moves, or goes into a file. */
export function addKeys(runs) {
  return runs.map((run) => ({ ...run, key: run.method === "hint" ? run.name : `${run.name}:${run.method}` }));
}

export async function openRun(run, load) {
  return { run, overview: await load("overview", { run: run.id }, run.version) };
}

export function missingRunText(key, runs) {
  const advice = runs.length ? " Choose another above." : "";
  return `The run “${key}” is not here. It may have been moved, renamed or deleted.${advice}`;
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
  const split = unique.map((name) => name.match(PIECE) ?? []);
  const short = split.map((pieces) => shorten(pieces, split));
  const isShared = (text) => short.indexOf(text) !== short.lastIndexOf(text);
  return new Map(unique.map((name, index) => [name, isShared(short[index]) ? name : short[index]]));
}

/** Keep the first piece that differs from each other name, and then as many of its neighbours as fit. */
function shorten(pieces, allNames) {
  const firstDifferences = allNames.map((other) => pieces.findIndex((piece, place) => piece !== other[place]));
  const kept = new Set(firstDifferences.filter((place) => place >= 0));
  const anchors = [...kept, pieces.length - 1];

  // Of two pieces at one distance, the one on the left comes first.
  const distanceTo = (anchor, place) => Math.abs(anchor - place) + (place > anchor ? 0.5 : 0);
  const distance = (place) => Math.min(...anchors.map((anchor) => distanceTo(anchor, place)));
  const others = [...pieces.keys()].filter((place) => !kept.has(place));
  others.sort((a, b) => distance(a) - distance(b));

  let room = LONGEST_NAME - sum([...kept].map((place) => pieces[place].length));
  for (const place of others) {
    room -= pieces[place].length;
    if (room >= 0) kept.add(place);
  }
  const ellipsis = (place) => (place === 0 || kept.has(place - 1) ? "…" : "");
  return pieces.map((piece, place) => (kept.has(place) ? piece : ellipsis(place))).join("");
}
