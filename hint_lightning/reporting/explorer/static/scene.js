// From the user's choices to everything that one drawing of the page needs.
import { PALETTES } from "./colours.js";

/** A choice that is null, or that the run does not have, falls back to a default; a null snapshot is the newest. */
export const INITIAL = {
  runs: null,
  run: null,
  layer: null,
  snapshot: null,
  view: "emergence",
  concept: null,
  neuron: null,
  search: "",
  folded: new Set(),
  other: null,
  otherLayer: null,
  neuronOrder: "grouped",
  conceptOrder: "hierarchy",
  neuronCount: "40",
  linkCount: "3",
};

export async function buildScene(state, load) {
  const run = state.runs.find(({ id }) => id === state.run) ?? state.runs[0];
  const scene = { state, run, palette: PALETTES[state.dark ? "dark" : "light"], stamps: [], problems: [] };
  if (!run) return scene;
  const overview = await load("overview", { run: run.id }, run.version);
  if (overview.problem) return { ...scene, problems: [overview.problem] };

  const layer = pickLayer(overview, state.layer);
  const newest = (layer ?? overview).snapshots?.at(-1) ?? overview.stamps.length - 1;
  const snapshot = Math.min(state.snapshot ?? newest, overview.stamps.length - 1);
  Object.assign(scene, { overview, layer, newest, snapshot, stamps: overview.stamps, problems: overview.problems });
  if (layer) return { ...scene, ...(await layerParts(scene, load)) };
  if (run.method === "hint" || snapshot < 0) return scene;
  return { ...scene, report: await load("report", { run: run.id, snapshot }, run.version) };
}

function pickLayer({ layers }, name) {
  return layers.find((layer) => layer.name === name) ?? layers.at(-1);
}

async function layerParts(scene, load) {
  const { state, run, layer, snapshot } = scene;
  const concept = layer.byName.get(state.concept) ?? layer.roots[0];
  const part = (name, more) => load(name, { run: run.id, layer: layer.name, snapshot, ...more }, run.version);
  const [frame, pictures, matrix, rival] = await Promise.all([
    part("frame"),
    part("pictures", { concept: concept.name, neuron: state.neuron ?? "" }),
    (state.view === "matrix" || state.neuron !== null) && part("matrix"),
    state.view === "compare" && rivalParts(scene, load),
  ]);
  const isMissing = state.neuron !== null && !pictures.crops?.neurons.includes(state.neuron);
  const patches = isMissing ? await part("crops", { neuron: state.neuron }) : pictures;
  return { frame, pictures, patches, matrix, rival, concept, rows: visibleRows(layer, state) };
}

/** The run to compare with: by default another one, and failing that another layer of this one. */
async function rivalParts({ state, run, layer }, load) {
  const runs = state.runs.filter(({ method }) => method === "hint");
  const other = runs.find(({ id }) => id === state.other) ?? runs.find(({ id }) => id !== run.id) ?? run;
  const overview = await load("overview", { run: other.id }, other.version);
  const layers = (overview.layers ?? []).filter(({ name }) => other !== run || name !== layer.name);
  const theirs = pickLayer({ layers }, state.otherLayer ?? layer.name);
  const query = { run: run.id, layer: layer.name, other: other.id, other_layer: theirs?.name };
  const comparison = theirs && (await load("comparison", query, run.version + other.version));
  return { runs, run: other, overview, stamps: overview.stamps, layers, layer: theirs, comparison };
}

let lastRows = { inputs: [] };

/** The tree's open rows, which the other views show too. A search keeps its matches and the concepts above them. */
function visibleRows(layer, { search, folded }) {
  const inputs = [layer, search, folded];
  if (inputs.every((input, i) => input === lastRows.inputs[i])) return lastRows.rows;
  const words = search.trim().toLowerCase();
  const has = (name) => name.toLowerCase().includes(words);
  const classHits = layer.classes.map(has);
  const walk = (concept, depth) => {
    const open = words !== "" || !folded.has(concept.name);
    const below = open ? concept.children.flatMap((child) => walk(child, depth + 1)) : [];
    const named = has(concept.name) || concept.aliases.some(has);
    const match = named || (!below.length && concept.labels.some((label) => classHits[label]));
    return match || below.length ? [{ concept, depth, open, match }, ...below] : [];
  };
  lastRows = { inputs, rows: layer.roots.flatMap((root) => walk(root, 0)) };
  return lastRows.rows;
}
