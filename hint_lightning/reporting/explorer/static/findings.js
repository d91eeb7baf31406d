// The first view: what happened in the run. Each line leads to its evidence.
import { pill, scoreStyle } from "./colours.js";
import { fill, h, joined, link, note, shortened, table, watcher } from "./dom.js";
import { methodName } from "./runs.js";
import { storyTerm, term, verdict } from "./terms.js";
import { classesLeftOut, findingList, methodFindings, snapshotWarnings } from "./warnings.js";
import { capital, count, fixed, mean, signed } from "./words.js";

const [MOST_CHANGES, MOST_WARNINGS, MOST_NAMED] = [5, 4, 8];
const CHANGES = ["stronger", "weaker", "alike", "unknown"];

export function findingsView(update) {
  const element = h("div", { className: "findings" });
  const changed = watcher();

  function draw(scene) {
    const { state, run, layer, companions, palette } = scene;
    if (!changed(layer, palette, state.opened, ...companions.map(({ overview }) => overview))) return;
    fill(
      element,
      h("h2", {}, h("span", {}, `What happened in ${run.name}`)),
      extent(scene),
      cautions(scene, update),
      h("p", { className: "answer" }, layer.findings.join(" ")),
      ["weaker", "stronger"].map((word) => changeList(scene, word, update)),
      smallerFindings(scene, update),
      h("h3", {}, "By layer"),
      layerTable(scene, update),
      otherMethods(scene, update),
    );
  }

  return { element, draw };
}

function extent({ layer, stamps }) {
  const byModel = layer.concepts.filter((own) => own.is_model_labelled).length;
  const isOfLabels = ["attributes", "segments"].includes(layer.kind);
  const concepts = [
    `${layer.concepts.length} `,
    term("concept", layer.concepts.length === 1 ? "concept" : "concepts"),
    isOfLabels && [" from ", term(layer.kind)],
    byModel > 0 && [`, ${byModel} of them `, term("model-labelled"), ","],
  ];
  const snapshots = term("snapshot", layer.snapshots.length === 1 ? "snapshot" : "snapshots");
  const last = `, up to ${stamps[layer.snapshots.at(-1)].moment}. Changes are those of `;
  return note(concepts, ` in ${layer.snapshots.length} `, snapshots, last, term(layer.measure), ".");
}

/** Every alarm, and the first warnings. */
function cautions(scene, update) {
  const theirs = scene.companions.flatMap((own) => [
    ...methodFindings(own, update),
    ...snapshotWarnings(own, update, `${capital(methodName(own.run.method))}: `),
  ]);
  const all = [...snapshotWarnings(scene, update), ...classesLeftOut(scene), ...theirs];
  const { warning = [], alarm = [], result = [] } = Object.groupBy(all, ({ kind }) => kind);
  const [warnings, more] = shortened(warning, MOST_WARNINGS, "warnings", scene.state, update);
  return [findingList([...alarm, ...warnings]), more, findingList(result)];
}

/** The largest changes come first. */
function changeList({ state, layer, palette }, word, update) {
  const size = ({ change }) => Math.abs(change.after - change.before);
  const all = layer.concepts.filter(({ change }) => change.verdict === word).sort((a, b) => size(b) - size(a));
  const [shown, more] = shortened(all, MOST_CHANGES, word, state, update);
  const row = (concept) => {
    const { before, after } = concept.change;
    const open = () => update({ view: "emergence", concept: concept.name, neuron: null });
    const cells = [link(concept.name, open), pill(before, palette), arrow(before, after), pill(after, palette)];
    return h(
      "tr",
      {},
      [...cells, signed(after - before), storyTerm(concept)].map((cell) => h("td", {}, cell)),
    );
  };
  return (
    all.length > 0 && [
      h("h3", {}, verdict("change", word), count(all.length, "concept")),
      h("table", { className: `changes ${word}` }, h("tbody", {}, shown.map(row))),
      more,
    ]
  );
}

/** A bar from one readability to another, on a track from chance to perfect. */
function arrow(before, after) {
  const [low, high] = [before, after].map((value) => Math.max(0, 200 * value - 100)).sort((a, b) => a - b);
  const bar = h("i", { style: { marginLeft: `${low}%`, width: `${high - low}%` } });
  return h("span", { className: "track", title: `from ${fixed(before)} to ${fixed(after)}, between 0.5 and 1` }, bar);
}

function smallerFindings({ layer }, update) {
  const line = (tag, view, has) => {
    const all = layer.concepts.filter(has);
    const links = all
      .slice(0, MOST_NAMED)
      .map(({ name }) => link(name, () => update({ view, concept: name, neuron: null })));
    const rest = all.length > MOST_NAMED && ` and ${all.length - MOST_NAMED} more`;
    return all.length > 0 && h("p", { className: "named" }, tag, joined(links), rest);
  };
  return [
    line(
      verdict("change", "unknown", null, "change unknown"),
      "emergence",
      ({ change }) => change.verdict === "unknown",
    ),
    line(
      verdict("onset", "only readable", null, "readable, not used"),
      "reliance",
      ({ onset }) => onset.verdict === "only readable",
    ),
  ];
}

function layerTable({ overview, layer, palette }, update) {
  const row = (own) => {
    const means = own.snapshots.map((_, place) => mean(own.headline().map((values) => values[place])));
    const stop = (value, i) => `${scoreStyle(value, palette).background} 0 ${(100 * (i + 1)) / means.length}%`;
    const strip = h("span", { className: "strip", style: { background: `linear-gradient(90deg,${means.map(stop)})` } });
    const counts = CHANGES.map((word) => own.concepts.filter(({ change }) => change.verdict === word).length);
    return h(
      "tr",
      { className: own === layer ? "chosen" : "" },
      h(
        "td",
        {},
        link(own.name, () => update({ layer: own.name, neuron: null })),
      ),
      h("td", {}, h("div", { className: "course" }, strip, pill(means.at(-1), palette))),
      counts.map((number, i) => h("td", { className: number ? CHANGES[i] : "note" }, String(number))),
    );
  };
  const columns = ["layer", `mean ${layer.measure} over the run`, ...CHANGES.map((word) => verdict("change", word))];
  return table(columns, overview.layers.map(row), "layer-table");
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
