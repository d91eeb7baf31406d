// Which concepts and neurons a search finds, and which rows of the tree are open. The views show the same rows.
import { changeDetector } from "../ui/dom.js";

const NO_MATCH = Infinity;
const HIDDEN_PENALTY = 10; // the worst match of a visible name ranks above the best of a hidden one

const changed = changeDetector();
let last = { rows: [] };

/**
 * `rows` are the matching concepts and those above them. `found.neurons` match by number or by name; a search that
 * finds only neurons leaves the rows whole. `found.best` is the choice that Enter makes.
 */
export function searchResults(layer, { search, folded, foldedInSearch }, names = new Map()) {
  const words = search.trim().toLowerCase();
  if (!changed(layer, words, folded, foldedInSearch, words && names)) return last;
  const number = words.match(/^(?:neuron\s*)?(\d+)$/)?.[1];
  const neurons = number ? [Number(number)] : namedNeurons(names, words);
  const matches = words ? matchingConcepts(layer, words, Boolean(number)) : new Map();
  const isFiltered = words !== "" && (matches.size > 0 || !neurons.length);
  const rows = isFiltered ? openRows(layer, foldedInSearch, matches) : openRows(layer, folded, null);
  last = { rows, found: { neurons, isFiltered, best: bestChoice(matches, neurons) } };
  return last;
}

function bestChoice(matches, neurons) {
  const [match] = [...matches.values()].sort((a, b) => a.rank - b.rank);
  if (match) return { concept: match.concept.name, neuron: null };
  return neurons.length ? { neuron: neurons[0] } : {};
}

/** Those whose best term matches come first, and then the better names. */
function namedNeurons(names, words) {
  if (!words) return [];
  const hits = [...names].filter(([, name]) => name.isClear && name.text.toLowerCase().includes(words));
  const score = ([, name]) => Number(name.terms[0].toLowerCase().includes(words)) + name.correlation;
  return hits.sort((a, b) => score(b) - score(a)).map(([neuron]) => neuron);
}

/** How well a text matches, from 0 on: all of it, a whole word, the start of a word, or anywhere. */
function rankOf(text, words, isNumber) {
  const lower = text.toLowerCase();
  if (lower === words) return 0;
  if (isNumber || !lower.includes(words)) return NO_MATCH;
  const spaced = ` ${lower.replace(/[^\p{L}\p{N}]/gu, " ")} `;
  if (spaced.includes(` ${words} `)) return 1;
  return spaced.includes(` ${words}`) ? 2 : 3;
}

/**
 * Map each concept that matches to `{ concept, rank, why }`. `why` names the alias or the class that matched, which the
 * tree does not show otherwise. A class that is no concept itself finds the narrowest concept above it.
 */
function matchingConcepts(layer, words, isNumber) {
  const matches = new Map();

  function matchOf(concept, classes) {
    const rank = rankOf(concept.name, words, isNumber);
    if (rank !== NO_MATCH) return { concept, rank };
    const hiddenMatch = (text, why) => ({ concept, rank: HIDDEN_PENALTY + rankOf(text, words, isNumber), why });
    const candidates = [
      ...concept.aliases.map((alias) => hiddenMatch(alias, `also stands for  ${alias}`)),
      ...classes.map((name) => hiddenMatch(name, `holds ${name}`)),
    ];
    return candidates.filter((match) => match.rank !== NO_MATCH).sort((a, b) => a.rank - b.rank)[0];
  }

  function visit(concept) {
    const before = matches.size;
    concept.children.forEach(visit);
    const classes = matches.size > before ? [] : concept.labels.map((label) => layer.classes[label]);
    const match = matchOf(concept, classes);
    if (match) matches.set(concept, match);
  }

  layer.roots.forEach(visit);
  return matches;
}

function openRows(layer, folded, matches) {
  function rowsFrom(concept, depth) {
    const below = concept.children.flatMap((child) => rowsFrom(child, depth + 1));
    const isMatch = !matches || matches.has(concept);
    if (!isMatch && !below.length) return [];
    const isOpen = !folded.has(concept.name);
    const row = { concept, depth, isOpen, isMatch, isBranch: below.length > 0, why: matches?.get(concept)?.why };
    return isOpen ? [row, ...below] : [row];
  }

  return layer.roots.flatMap((root) => rowsFrom(root, 0));
}
