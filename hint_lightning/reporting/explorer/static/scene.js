// From the user's choices to everything that one drawing of the page needs.
import { NOWHERE } from "./address.js";
import { snapshotAxis } from "./axes.js";
import { PALETTES } from "./colours.js";
import { comparedSides } from "./sides.js";
import { searchResults } from "./search.js";

export const VIEWS = {
  findings: "Findings",
  emergence: "Emergence",
  matrix: "Shapley matrix",
  sankey: "Sankey",
  reliance: "Reliance",
  circuit: "Circuit",
  compare: "Compare",
};

/** A choice that is null, or that the run does not have, falls back to a default; a null epoch is the newest. */
export const INITIAL = {
  ...NOWHERE,
  runs: null,
  skipped: [],
  search: "",
  folded: new Set(),
  foldedInSearch: new Set(),
  opened: new Set(),
  neuronOrder: "grouped",
  conceptOrder: "hierarchy",
  neuronCount: "40",
  linkCount: "3",
};

export async function buildScene(state, load) {
  const run = state.runs.find(({ key }) => key === state.run) ?? state.runs[0];
  const view = Object.hasOwn(VIEWS, state.view) ? state.view : NOWHERE.view;
  const scene = { state, run, view, palette: PALETTES[state.dark ? "dark" : "light"], stamps: [], problems: [] };
  if (!run) return scene;
  const overview = await load("overview", { run: run.id }, run.version);
  if (overview.problem) return { ...scene, problems: [overview.problem] };

  const { stamps, problems, layers } = overview;
  const layer = layers.find(({ name }) => name === state.layer) ?? layers.at(-1);
  const axis = snapshotAxis(overview, layer?.snapshots);
  const measured = (layer ?? overview).snapshots ?? [];
  const newest = measured.findLast((index) => axis.xs.includes(index)) ?? measured.at(-1) ?? stamps.length - 1;
  const chosen = stamps.findIndex(({ key }) => key === state.epoch);
  Object.assign(scene, { overview, layer, axis, newest, snapshot: chosen < 0 ? newest : chosen, stamps, problems });
  if (layer) return { ...scene, ...(await layerParts(scene, load)) };
  if (run.method === "hint" || scene.snapshot < 0) return scene;
  return { ...scene, report: await snapshotPart(scene, load, "report") };
}

/** Where a scene is, as the URL holds it. */
export function placeOf({ state, run, view, layer, concept, stamps, snapshot, compared }) {
  const epoch = stamps[snapshot]?.key === state.epoch ? state.epoch : null;
  const place = { ...NOWHERE, run: run?.key ?? null, epoch };
  if (!layer) return { ...place, evidence: state.evidence };
  return { ...place, layer: layer.name, view, concept: concept.name, neuron: state.neuron, ...compared?.place };
}

/** What a link asked for and is not there, as `[choice, value]`. */
export function unmet(scene) {
  const place = placeOf(scene);
  const asked = scene.layer ? ["run", "layer", "epoch", "view", "concept"] : ["run", "epoch"];
  if (place.other) asked.push("other");
  const isUnmet = (name) => scene.state.isLinked && scene.state[name] !== null && scene.state[name] !== place[name];
  return asked.filter(isUnmet).map((name) => [name === "other" ? "run" : name, scene.state[name]]);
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
  const part = (name, more) => snapshotPart(scene, load, name, { layer: layer.name, ...more });
  const [frame, pictures, matrix, reliance, circuit, compared, companions] = await Promise.all([
    part("frame"),
    part("pictures", { concept: concept.name, neuron: state.neuron ?? "" }),
    (view === "matrix" || view === "reliance" || hasNeuron) && part("matrix"),
    (view === "reliance" || hasNeuron) && layer.has_reliance && part("reliance"),
    view === "circuit" && nearestCircuit(scene, concept, load),
    view === "compare" && comparedSides(scene, load),
    view === "findings" && companionsOf(scene, load),
  ]);
  const lacksCrops = hasNeuron && layer.has_crops && !pictures.crops?.neurons.includes(state.neuron);
  const patches = lacksCrops ? await part("crops", { neuron: state.neuron }) : pictures;
  const found = searchResults(layer, state, frame.names);
  return { concept, frame, pictures, patches, matrix, reliance, circuit, compared, companions, ...found };
}

async function nearestCircuit({ run, overview, snapshot }, concept, load) {
  const own = overview.circuits.filter((circuit) => circuit.concept === concept.name);
  const [nearest] = own.sort((a, b) => Math.abs(a.snapshot - snapshot) - Math.abs(b.snapshot - snapshot));
  if (!nearest) return null;
  const part = await load("circuit", { run: run.id, place: overview.circuits.indexOf(nearest) }, run.version);
  return { part, snapshot: nearest.snapshot };
}

/** The other methods that watched the same training. */
function companionsOf({ state, run }, load) {
  const others = state.runs.filter(({ folder, method }) => folder === run.folder && method !== "hint");
  const withOverview = async (other) => ({
    run: other,
    overview: await load("overview", { run: other.id }, other.version),
  });
  return Promise.all(others.map(withOverview));
}
