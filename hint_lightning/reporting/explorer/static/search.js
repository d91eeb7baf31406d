// Which concepts and neurons a search finds, and which rows of the tree are open. The views show the same rows.
import { watcher } from "./dom.js";

const changed = watcher();
let last = { rows: [] };

/**
 * `rows` are the matching concepts and those above them. `neurons` are found by number or by name; a search that
 * finds only neurons leaves the rows whole. `best` is the choice that Enter makes.
 */
export function searchResults(layer, { search, folded, foldedInSearch }, names = new Map()) {
  const words = search.trim().toLowerCase();
  if (!changed(layer, words, folded, foldedInSearch, words && names)) return last;
  const number = words.match(/^(?:neuron\s*)?(\d+)$/)?.[1];
  const neurons = number ? [Number(number)] : namedNeurons(names, words);
  const matches = words ? matchingConcepts(layer, words, Boolean(number)) : new Set();
  const isFiltered = words !== "" && (matches.size > 0 || !neurons.length);
  const rows = openRows(layer, isFiltered ? foldedInSearch : folded, isFiltered ? matches : null);
  const concept = [...matches].find(({ name }) => name.toLowerCase() === words) ?? [...matches][0];
  const best = concept ? { concept: concept.name, neuron: null } : neurons.length ? { neuron: neurons[0] } : {};
  last = { rows, found: { neurons, best, isFiltered } };
  return last;
}

/** Those whose best term matches come first, and then the better names. */
function namedNeurons(names, words) {
  const hits = [...names].filter(([, name]) => words && name.isClear && name.text.toLowerCase().includes(words));
  const rank = ([, name]) => name.terms[0].toLowerCase().includes(words) + name.correlation;
  return hits.sort((a, b) => rank(b) - rank(a)).map(([neuron]) => neuron);
}

/** A class that is no concept itself finds the narrowest concept above it. A number finds only a concept so named. */
function matchingConcepts(layer, words, isNumber) {
  const has = (name) => (isNumber ? name.toLowerCase() === words : name.toLowerCase().includes(words));
  const classHits = layer.classes.map(has);
  const walk = (concept) => {
    const below = concept.children.flatMap(walk);
    const isNamed = has(concept.name) || concept.aliases.some(has);
    return isNamed || (!below.length && concept.labels.some((label) => classHits[label])) ? [concept, ...below] : below;
  };
  return new Set(layer.roots.flatMap(walk));
}

function openRows(layer, folded, matches) {
  const walk = (concept, depth) => {
    const below = concept.children.flatMap((child) => walk(child, depth + 1));
    const [match, open] = [!matches || matches.has(concept), !folded.has(concept.name)];
    const row = { concept, depth, open, match, isBranch: below.length > 0 };
    return match || below.length ? [row, ...(open ? below : [])] : [];
  };
  return layer.roots.flatMap((root) => walk(root, 0));
}
