// The two sides of a comparison, A and B: two runs, two layers of one run, or two groups of seeds.
import { byName } from "./runs.js";

export const SEPARATOR = "|";

/**
 * Each of the `sides` is a list of `{ run, overview, layer }`, whose layer is missing if the run lacks it. `verdicts`
 * is a part, and `place` holds the choices for the URL.
 */
export async function comparedSides(scene, load) {
  const runs = scene.state.runs.filter(({ method }) => method === "hint").sort((a, b) => byName(a.name, b.name));
  const open = async (run) => ({ run, overview: await load("overview", { run: run.id }, run.version) });
  const compare = scene.state.by === "seeds" ? twoGroups : twoRuns;
  return { runs, ...(await compare(scene, runs, open, load)) };
}

/** By default the first other run by name, and failing that another layer of this one. */
async function twoRuns({ state, run, overview, layer }, runs, open, load) {
  const other = await open(runs.find(({ key }) => key === state.other) ?? runs.find((own) => own !== run) ?? run);
  const layers = (other.overview.layers ?? []).filter(({ name }) => other.run !== run || name !== layer.name);
  const named = (wanted) => layers.find(({ name }) => name === wanted);
  const theirs = named(state.otherLayer) ?? named(layer.name) ?? layers.at(-1);
  const query = { run: run.id, layer: layer.name, other: other.run.id, other_layer: theirs?.name };
  return {
    layers,
    sides: [[{ run, overview, layer }], [{ ...other, layer: theirs }]],
    verdicts: theirs && (await load("comparison", query, run.version + other.run.version)),
    place: { other: other.run.key, otherLayer: named(state.otherLayer) ? state.otherLayer : null },
  };
}

/** A side is chosen by a group's name, or by its runs' keys, each after a `SEPARATOR`. */
async function twoGroups({ state, run, layer }, runs, open, load) {
  const groups = Map.groupBy(runs, ({ group }) => group);
  const a = state.a ?? run.group;
  const others = [...groups.keys()].filter((name) => name !== a);
  const b = state.b ?? others.find((name) => groups.get(name).length > 1) ?? others[0] ?? SEPARATOR;
  const withLayer = (own) => ({ ...own, layer: own.overview.layers?.find(({ name }) => name === layer.name) });
  const membersOf = (choice) => groups.get(choice) ?? runs.filter(({ key }) => choice.split(SEPARATOR).includes(key));
  const opened = await Promise.all([a, b].map((choice) => Promise.all(membersOf(choice).map(open))));
  const sides = opened.map((side) => side.map(withLayer));
  const usable = sides.map((side) => side.filter((own) => own.layer).map((own) => own.run));
  const [first, second] = usable.map((side) => side.map(({ id }) => id).sort());
  const query = { run: first[0], layer: layer.name, a: first.join(), b: second.join() };
  const version = usable
    .flat()
    .map((own) => own.version)
    .join();
  const obstacle = first.some((id) => second.includes(id))
    ? "A and B share a run. Choose two groups that have none in common."
    : Math.min(first.length, second.length) < 2 && "A verdict needs at least two seeds on each side.";
  const verdicts = obstacle ? { problem: obstacle } : await load("seeds", query, version);
  return { groups, sides, verdicts, place: { by: "seeds", a, b } };
}
