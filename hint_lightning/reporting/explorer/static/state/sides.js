// The two sides of a comparison, A and B: two runs, two layers of one run, or two groups of seeds.

import { sharedAxis } from "../charts/axes.js";
import { isKnown, mean } from "../ui/words.js";
import { byName, missingRunText, openRun } from "./runs.js";

/**
 * Each of the `sides` is a list of members, `{ run, overview, layer }`, whose layer is missing if the run lacks it.
 * `verdicts` is a part, `place` holds the choices for the URL, and `absences` tell of chosen runs and layers that are
 * not there.
 */
export async function comparedSides(scene, load) {
  const runs = scene.state.runs.filter(({ method }) => method === "hint");
  runs.sort((a, b) => byName(a.name, b.name));
  const compare = scene.state.by === "seeds" ? twoGroups : twoRuns;
  return { runs, ...(await compare(scene, runs, load)) };
}

/** By default the first other run by name, and failing that another layer of this one. */
async function twoRuns({ state, run, overview, layer }, runs, load) {
  const mine = [{ run, overview, layer }];
  const otherKey = state.other ?? (runs.find((other) => other !== run) ?? run).key;
  const place = { other: otherKey, otherLayer: state.otherLayer };
  const otherRun = runs.find(({ key }) => key === otherKey);
  if (!otherRun) return { layers: [], sides: [mine, []], place, absences: [missingRunText(otherKey, runs)] };

  const other = await openRun(otherRun, load);
  const layers = (other.overview.layers ?? []).filter(({ name }) => otherRun !== run || name !== layer.name);
  const named = (wanted) => layers.find(({ name }) => name === wanted);
  if (state.isLinked && state.otherLayer !== null && !named(state.otherLayer) && !other.overview.problem) {
    const absence = `The link asks for the layer “${state.otherLayer}”, which ${otherRun.name} lacks.`;
    return { layers, sides: [mine, []], place, absences: [absence] };
  }

  const otherLayer = named(state.otherLayer) ?? named(layer.name) ?? layers.at(-1);
  if (!named(state.otherLayer)) place.otherLayer = null;
  const query = { run: run.id, layer: layer.name, other: otherRun.id, other_layer: otherLayer?.name };
  const verdicts = otherLayer && (await load("comparison", query, run.version + otherRun.version));
  return { layers, sides: [mine, [{ ...other, layer: otherLayer }]], verdicts, place, absences: [] };
}

/** A side is chosen by a group's name, or by a list of its runs' keys in JSON. */
async function twoGroups({ state, run, layer }, runs, load) {
  const groups = Map.groupBy(runs, ({ group }) => group);
  const a = state.a ?? run.group;
  const otherGroups = [...groups.keys()].filter((name) => name !== a);
  const b = state.b ?? otherGroups.find((name) => groups.get(name).length > 1) ?? otherGroups[0] ?? "[]";
  const absences = [];

  async function openSide(choice) {
    const keys = groups.get(choice)?.map(({ key }) => key) ?? listedKeys(choice);
    const members = runs.filter(({ key }) => keys?.includes(key));
    if (!keys) absences.push(`The group “${choice}” is not here.`);
    for (const key of keys ?? []) {
      if (!members.some((member) => member.key === key)) absences.push(missingRunText(key, []));
    }
    const opened = await Promise.all(members.map((member) => openRun(member, load)));
    for (const member of opened) member.layer = member.overview.layers?.find(({ name }) => name === layer.name);
    return opened;
  }

  const sides = await Promise.all([a, b].map(openSide));
  const verdicts = await seedVerdicts(sides, layer, load);
  return { groups, sides, verdicts, place: { by: "seeds", a, b }, absences };
}

function listedKeys(choice) {
  try {
    const keys = JSON.parse(choice);
    return Array.isArray(keys) ? keys : null;
  } catch {
    return null;
  }
}

function seedVerdicts(sides, layer, load) {
  const usable = sides.map((side) => side.filter((member) => member.layer).map(({ run }) => run));
  const [first, second] = usable.map((runs) => runs.map(({ id }) => id).sort());
  if (first.some((id) => second.includes(id))) {
    return { problem: "A and B share a run. Choose two groups that have none in common." };
  }
  if (first.length < 2 || second.length < 2) return { problem: "A verdict needs at least two seeds on each side." };
  const versions = usable.flat().map(({ version }) => version);
  return load("seeds", { run: first[0], layer: layer.name, a: first.join(), b: second.join() }, versions.join());
}

/**
 * Put two lists of members on one scale of time and one measure. `curve(side, name)` gives a concept's `x`, `y`, `low`
 * and `high`: one run's with its 95% interval, or a group's mean with its lowest and highest seed, at the times that
 * all its seeds have.
 */
export function sideCurves(sides) {
  const members = sides.flat();
  const unit = members.some(({ layer }) => layer.unit === "step") ? "step" : "epoch";
  const measure = members.every(({ layer }) => layer.measure === "readability") ? "readability" : "selectivity";
  const curveNames =
    measure === "readability" ? [measure, "readability_low", "readability_high"] : [measure, "low", "high"];
  const startTime = unit === "step" ? 0 : -1;
  const timeOf = (stamp) => (stamp.step === 0 ? startTime : stamp[unit]);
  const timesOf = ({ overview, layer }) => layer.snapshots.map((index) => timeOf(overview.stamps[index]));
  const hasBaseline = ({ layer }) => measure === layer.measure && layer.start.length > 0;

  /** Map each time to a run's `[value, low, high]`. A snapshot without results leaves a gap, as an empty point. */
  function pointsOf(member, name) {
    const { overview, layer } = member;
    const concept = layer.byName.get(name);
    const points = new Map();
    if (!concept) return points;
    if (hasBaseline(member)) points.set(startTime, [concept.start]);
    const curves = curveNames.map((curveName) => layer.curves[curveName][concept.column]);
    let previous = startTime;
    for (const [row, time] of timesOf(member).entries()) {
      if (overview.stamps[layer.snapshots[row] - 1]?.failure) points.set((previous + time) / 2, []);
      const values = curves.map((curve) => curve[row]);
      points.set(time, values);
      previous = time;
    }
    return points;
  }

  function curve(side, name) {
    const seeds = sides[side].map((member) => pointsOf(member, name));
    const isGap = (time) => seeds.some((seed) => seed.get(time)?.length === 0);
    const isShared = (time) => seeds.every((seed) => seed.has(time));
    const times = new Set(seeds.flatMap((seed) => [...seed.keys()]));
    const x = [...times].filter((time) => isShared(time) || isGap(time)).sort((a, b) => a - b);
    const points = x.map((time) => {
      if (isGap(time)) return [];
      if (seeds.length === 1) return seeds[0].get(time);
      const values = seeds.map((seed) => seed.get(time)[0]).filter(isKnown);
      return [mean(values), Math.min(...values), Math.max(...values)];
    });
    return {
      x,
      y: points.map((point) => point[0]),
      low: points.map((point) => point[1]),
      high: points.map((point) => point[2]),
      last: mean(seeds.map((seed) => [...seed.values()].at(-1)?.[0])),
    };
  }

  const times = members.flatMap(timesOf);
  if (members.some(hasBaseline)) times.push(startTime);
  const ends = [...new Set(members.map((member) => timesOf(member).at(-1)))].sort((a, b) => a - b);
  return { axis: sharedAxis(times, unit), measure, curve, timeOf, ends };
}
