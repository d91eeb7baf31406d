// The first view: what happened in the run. Each line leads to its evidence.

import { pill, scoreStyle } from "../charts/colours.js";
import { methodName } from "../state/runs.js";
import { changeDetector, fill, h, joined, link, note, shortened, table, tableRow } from "../ui/dom.js";
import { storyTerm, term, verdict, withTerms } from "../ui/tooltips.js";
import { classesLeftOut, findingList, methodFindings, snapshotWarnings } from "../ui/warnings.js";
import { capital, count, fixed, mean, signed } from "../ui/words.js";
import { wholeLayers } from "./whole_layers.js";

const MOST_CHANGES = 5;
const MOST_WARNINGS = 4;
const MOST_NAMED = 8;
const CHANGES = ["stronger", "weaker", "alike", "unknown"];

export function findingsView(update) {
  const element = h("div", { className: "findings" });
  const changed = changeDetector();

  function draw(scene) {
    const { state, run, layer, companions, palette } = scene;
    if (!changed(layer, palette, state.opened, ...companions.map(({ overview }) => overview))) return;
    fill(
      element,
      h("h2", {}, h("span", {}, `What happened in ${run.name}`)),
      cautions(scene, update),
      wholeLayers(scene, update),
      h("h3", {}, `Concepts in ${layer.name}`),
      extent(scene),
      h("p", { className: "answer" }, layer.findings.join(" ")),
      ["weaker", "stronger"].map((word) => changeList(scene, word, update)),
      smallerFindings(scene, update),
      h("h3", {}, "Concepts by layer"),
      layerTable(scene, update),
      otherMethods(scene, update),
    );
  }

  return { element, draw };
}

function extent({ layer, stamps }) {
  const byModel = layer.concepts.filter((concept) => concept.is_model_labelled).length;
  const isOfLabels = layer.kind === "attributes" || layer.kind === "segments";
  const concepts = [
    `${layer.concepts.length} `,
    term("concept", layer.concepts.length === 1 ? "concept" : "concepts"),
    isOfLabels && [" from ", term(layer.kind)],
    byModel > 0 && [`, ${byModel} of them `, term("model-labelled"), ","],
  ];
  const snapshots = term("snapshot", layer.snapshots.length === 1 ? "snapshot" : "snapshots");
  const last = stamps[layer.snapshots.at(-1)].moment;
  const measure = [term(layer.measure)];
  if (layer.measure === "readability") measure.push(withTerms(": the ROC area of a probe on held-out images"));
  return note(
    concepts,
    ` in ${layer.snapshots.length} `,
    snapshots,
    `, up to ${last}. Changes are those of `,
    measure,
    ".",
  );
}

/** Every alarm, and the first warnings. */
function cautions(scene, update) {
  const theirs = scene.companions.flatMap((companion) => [
    ...methodFindings(companion, update),
    ...snapshotWarnings(companion, update, `${capital(methodName(companion.run.method))}: `),
  ]);
  const all = [...snapshotWarnings(scene, update), ...classesLeftOut(scene), ...theirs];
  const { warning = [], alarm = [], result = [] } = Object.groupBy(all, ({ kind }) => kind);
  const [warnings, more] = shortened(warning, MOST_WARNINGS, "warnings", scene.state, update);
  return [findingList([...alarm, ...warnings]), more, findingList(result)];
}

/** The largest changes come first. */
function changeList({ state, layer, palette }, word, update) {
  const concepts = layer.concepts.filter(({ change }) => change.verdict === word);
  if (!concepts.length) return null;
  const size = ({ change }) => Math.abs(change.after - change.before);
  concepts.sort((a, b) => size(b) - size(a));

  function row(concept) {
    const { before, after } = concept.change;
    return tableRow([
      link(concept.name, () => update({ view: "emergence", concept: concept.name, neuron: null })),
      pill(before, palette),
      arrow(before, after),
      pill(after, palette),
      signed(after - before),
      storyTerm(concept),
    ]);
  }

  const [shown, more] = shortened(concepts, MOST_CHANGES, word, state, update);
  return [
    h("h3", {}, verdict("change", word), count(concepts.length, "concept")),
    h("table", { className: `changes ${word}` }, h("tbody", {}, shown.map(row))),
    more,
  ];
}

/** A bar from one readability to another, on a track from chance to perfect. */
function arrow(before, after) {
  const [low, high] = [before, after].map((value) => Math.max(0, 200 * value - 100)).sort((a, b) => a - b);
  const bar = h("i", { style: { marginLeft: `${low}%`, width: `${high - low}%` } });
  return h("span", { className: "track", title: `from ${fixed(before)} to ${fixed(after)}, between 0.5 and 1` }, bar);
}

function smallerFindings({ layer }, update) {
  function line(tag, concepts, view) {
    if (!concepts.length) return null;
    const open = ({ name }) => link(name, () => update({ view, concept: name, neuron: null }));
    const links = concepts.slice(0, MOST_NAMED).map(open);
    const rest = concepts.length > MOST_NAMED && ` and ${concepts.length - MOST_NAMED} more`;
    return h("p", { className: "named" }, tag, joined(links), rest);
  }

  const unknown = layer.concepts.filter(({ change }) => change.verdict === "unknown");
  const unused = layer.concepts.filter(({ onset }) => onset.verdict === "only readable");
  return [
    line(verdict("change", "unknown", null, "change unknown"), unknown, "emergence"),
    line(verdict("onset", "only readable", null, "readable, not used"), unused, "reliance"),
  ];
}

/** For each layer: the mean over its concepts in every snapshot and in the last, and how many have each verdict. */
function layerTable({ overview, layer, stamps, axis, palette }, update) {
  function row(other) {
    const meanAt = (place) => mean(other.headline().map((values) => values[place]));
    const means = axis.xs.map((snapshot) => meanAt(other.snapshots.indexOf(snapshot)));
    const counts = CHANGES.map((word) => {
      const number = other.concepts.filter(({ change }) => change.verdict === word).length;
      return h("span", { className: number ? word : "note" }, String(number));
    });
    const name = link(other.name, () => update({ layer: other.name, neuron: null }));
    const course = h("div", { className: "course" }, meanStrip(means, palette));
    return tableRow([name, course, pill(meanAt(other.snapshots.length - 1), palette), ...counts], other === layer);
  }

  const ends = new Set(overview.layers.map(({ snapshots }) => stamps[snapshots.at(-1)].moment));
  const last = ends.size === 1 ? [...ends][0] : "the last";
  const verdicts = CHANGES.map((word) => verdict("change", word));
  const columns = ["layer", `mean ${layer.measure} in each snapshot`, last, ...verdicts];
  return table(columns, overview.layers.map(row), "layer-table");
}

function meanStrip(means, palette) {
  const stop = (value, place) => `${scoreStyle(value, palette).background} 0 ${(100 * (place + 1)) / means.length}%`;
  return h("span", { className: "strip", style: { background: `linear-gradient(90deg,${means.map(stop)})` } });
}

function otherMethods({ companions }, update) {
  const open = ({ run }) => link(methodName(run.method), () => update({ run: run.key, epoch: null, evidence: null }));
  const hasSearch = companions.some(({ run }) => run.method === "shortcuts");
  return [
    companions.length > 0 && note("Also in this run: ", joined(companions.map(open)), "."),
    !hasSearch &&
      note("This run was not searched for ", term("shortcut", "shortcuts"), ". ShortcutCallback() does that."),
  ];
}
