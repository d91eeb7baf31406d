// From the user's choices to the scene: everything that one drawing of the page needs.

import { snapshotAxis } from "../charts/axes.js";
import { PALETTES } from "../charts/colours.js";
import { DEFAULT_PLACE, MENU_ENTRIES } from "./address.js";
import { missingRunText, openRun } from "./runs.js";
import { searchResults } from "./search.js";
import { comparedSides } from "./sides.js";

export const VIEWS = {
  findings: "Findings",
  emergence: "Emergence",
  matrix: "Shapley matrix",
  sankey: "Sankey",
  reliance: "Reliance",
  circuit: "Circuit",
  compare: "Compare",
};

/** A choice that is null stands for its default; a null epoch is the newest. */
export const INITIAL_STATE = {
  ...DEFAULT_PLACE,
  runs: null,
  skipped: [],
  folded: new Set(),
  foldedInSearch: new Set(),
  opened: new Set(),
};

/**
 * Load what the choices call for. If the run is not there, or the layer of a link, no other takes its place: the scene
 * then has an `absence` that says so. `failedRequest` says why a request got no answer, if one did not.
 */
export async function buildScene(state, load) {
  let failedRequest = null;
  const scene = await loadScene(state, async (...request) => {
    const part = await load(...request);
    failedRequest ??= part.failedRequest;
    return part;
  });
  return { ...scene, failedRequest };
}

async function loadScene(state, load) {
  const run = state.run === null ? state.runs[0] : state.runs.find(({ key }) => key === state.run);
  const view = Object.hasOwn(VIEWS, state.view) ? state.view : DEFAULT_PLACE.view;
  const palette = state.dark ? PALETTES.dark : PALETTES.light;
  const scene = { state, run, view, palette, stamps: [], problems: [] };
  if (!run) return { ...scene, absence: state.run && missingRunText(state.run, state.runs) };

  const overview = await load("overview", { run: run.id }, run.version);
  if (overview.failedRequest) return scene;
  if (overview.problem) return { ...scene, problems: [overview.problem] };
  const { stamps, problems, layers } = overview;
  const chosenLayer = layers.find(({ name }) => name === state.layer);
  if (state.isLinked && state.layer !== null && layers.length && !chosenLayer) {
    const absence = `The link asks for the layer “${state.layer}”, which ${run.name} lacks. Choose another above.`;
    return { ...scene, overview, absence };
  }

  const layer = chosenLayer ?? layers.at(-1);
  const axis = snapshotAxis(overview, layer?.snapshots);
  const measured = (layer ?? overview).snapshots ?? [];
  const newest = measured.findLast((index) => axis.xs.includes(index)) ?? measured.at(-1) ?? stamps.length - 1;
  const chosen = stamps.findIndex(({ key }) => key === state.epoch);
  const snapshot = chosen < 0 ? newest : chosen;
  Object.assign(scene, { overview, layer, axis, newest, snapshot, stamps, problems });
  if (layer) return { ...scene, ...(await layerParts(scene, load)) };
  if (run.method === "hint" || snapshot < 0) return scene;
  return { ...scene, report: await snapshotPart(scene, load, "report") };
}

/** Where a scene is, as the URL holds it. */
export function placeOf({ state, run, view, layer, concept, stamps, snapshot, compared }) {
  const epoch = stamps[snapshot]?.key === state.epoch ? state.epoch : null;
  const place = { ...DEFAULT_PLACE, run: run?.key ?? null, epoch };
  if (run?.method === "patterns") {
    return { ...place, layer: state.layer, concept: state.concept, patternOrder: state.patternOrder };
  }
  if (!layer) return { ...place, evidence: state.evidence };
  for (const name of ["neuron", "search", ...Object.keys(MENU_ENTRIES)]) place[name] = state[name];
  return { ...place, layer: layer.name, view, concept: concept.name, ...compared?.place };
}

/** The lesser choices that a link asked for and the run lacks, as `[choice, value]`. Defaults are shown for them. */
export function missingChoices(scene) {
  const { state, layer, stamps } = scene;
  if (!state.isLinked || !stamps.length) return [];
  const place = placeOf(scene);
  const names = layer ? ["epoch", "view", "concept"] : ["epoch"];
  const missing = names.filter((name) => state[name] !== null && state[name] !== place[name]);
  return missing.map((name) => [name, state[name]]);
}

/** A snapshot that failed has no parts. In the file, a neighbour's must not stand in for them. */
function snapshotPart({ run, stamps, snapshot }, load, name, query) {
  const { failure } = stamps[snapshot];
  if (failure) return { problem: `This snapshot has no results: ${failure}`, hasFailed: true };
  return load(name, { run: run.id, snapshot, ...query }, run.version);
}

async function layerParts(scene, load) {
  const { state, view, layer } = scene;
  const concept = layer.byName.get(state.concept) ?? layer.roots[0];
  const hasNeuron = state.neuron !== null;
  const needsMatrix = hasNeuron || view === "matrix" || view === "reliance";
  const needsReliance = layer.has_reliance && (hasNeuron || view === "reliance");
  const part = (name, query) => snapshotPart(scene, load, name, { layer: layer.name, ...query });
  const [frame, pictures, matrix, reliance, circuit, compared, companions] = await Promise.all([
    part("frame"),
    part("pictures", { concept: concept.name, neuron: state.neuron ?? "" }),
    needsMatrix && part("matrix"),
    needsReliance && part("reliance"),
    view === "circuit" && nearestCircuit(scene, concept, load),
    view === "compare" && comparedSides(scene, load),
    view === "findings" && companionsOf(scene, load),
  ]);
  const lacksCrops = hasNeuron && layer.has_crops && !pictures.crops?.neurons.includes(state.neuron);
  const patches = lacksCrops ? await part("crops", { neuron: state.neuron }) : pictures;
  const { rows, found } = searchResults(layer, state, frame.names);
  return { concept, frame, pictures, patches, matrix, reliance, circuit, compared, companions, rows, found };
}

async function nearestCircuit({ run, overview, snapshot }, concept, load) {
  const circuits = overview.circuits.filter((circuit) => circuit.concept === concept.name);
  const distance = (circuit) => Math.abs(circuit.snapshot - snapshot);
  const [nearest] = circuits.sort((a, b) => distance(a) - distance(b));
  if (!nearest) return null;
  const part = await load("circuit", { run: run.id, place: overview.circuits.indexOf(nearest) }, run.version);
  return { part, snapshot: nearest.snapshot };
}

/** The other methods that watched the same training. */
function companionsOf({ state, run }, load) {
  const others = state.runs.filter(({ folder, method }) => folder === run.folder && method !== "hint");
  return Promise.all(others.map((other) => openRun(other, load)));
}
