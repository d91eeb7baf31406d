// Two runs side by side, by concept. Neurons are never compared: their indices mean nothing across runs.
import { pill, scoreStyle } from "./colours.js";
import { fill, h, link, menu, note, problem, table, watcher } from "./dom.js";
import { cutNote, firstRows } from "./grid.js";
import { lineChart } from "./lines.js";
import { lowest, timeline } from "./timeline.js";
import { runOptions, story } from "./words.js";

export const VERDICTS = { earlier: "good", gained: "good", stronger: "good", later: "bad", lost: "bad", weaker: "bad" };
const KEY =
  "Strips show readability from the first snapshot to the last. Earlier and later compare the epochs of emergence; " +
  "gained and lost mean that only one run ends with the concept; stronger and weaker come from a paired test. Point at a verdict for its reason.";

export function compareView(update) {
  const runMenu = menu("Compare with", (other) => update({ other, otherLayer: null }));
  const layerMenu = menu("Its layer", (otherLayer) => update({ otherLayer }));
  const charts = [lineChart({ height: 180, pick: (snapshot) => update({ snapshot }) }), lineChart({ height: 180 })];
  const titles = [h("h3"), h("h3")];
  const [heading, body] = [h("h2"), h("div")];
  const pair = h("div", { className: "pair" }, charts.map((chart, side) => h("div", {}, titles[side], chart.element)));
  const changed = watcher();

  function draw(scene) {
    const { rival, concept, palette } = scene;
    runMenu.set(runOptions(rival.runs), rival.run.id);
    layerMenu.set(rival.layers.map(({ name }) => [name, name]), rival.layer?.name);
    if (changed(scene.rows, rival.overview, rival.comparison, concept, palette)) fill(body, verdicts(scene, update));
    const twin = rival.layer?.byName.get(concept.name);
    pair.hidden = !twin;
    fill(heading, twin && h("span", {}, concept.name));
    if (!twin) return null;

    const floor = Math.min(lowest(scene.layer, concept), lowest(rival.layer, twin));
    const sides = [{ ...scene, colour: palette.accent }, { ...rival, concept: twin, palette, colour: palette.rival }];
    const drawn = sides.map((side, index) => {
      fill(titles[index], h("b", { style: { color: side.colour } }, "AB"[index]), ` ${side.run.name} · ${side.layer.name}`);
      return charts[index].draw(side, [side.concept, floor], () => timeline({ ...side, floor }));
    });
    return Promise.all(drawn);
  }

  const controls = h("div", { className: "controls" }, runMenu.element, layerMenu.element);
  return { element: h("div", { className: "compare" }, controls, heading, pair, body), draw };
}

function verdicts(scene, update) {
  const { rival, palette } = scene;
  if (!rival.layer) return problem(rival.overview.problem ?? "There is no other run or layer to compare with.");
  if (!scene.layer.concepts.some(({ name }) => rival.layer.byName.has(name))) return note("These runs share no concept.");
  const found = new Map((rival.comparison.concepts ?? []).map((item) => [item.name, item]));
  const shared = scene.rows.filter(({ concept }) => rival.layer.byName.has(concept.name));
  const rows = firstRows(shared).map(({ concept, depth }) => {
    const name = link(concept.name, () => update({ concept: concept.name, neuron: null }));
    const verdict = found.get(concept.name);
    const words = [verdict?.timing, verdict?.strength].filter((word) => VERDICTS[word]);
    const tags = words.map((word) => h("span", { className: `tag ${VERDICTS[word]}` }, word));
    return h(
      "tr",
      { className: concept === scene.concept ? "chosen" : "" },
      h("td", { style: { paddingLeft: `${6 + Math.min(depth, 6) * 8}px` } }, name),
      course(scene, concept, palette),
      course(rival, rival.layer.byName.get(concept.name), palette),
      h("td", { title: verdict?.reason ?? "" }, tags.length ? tags : verdict && h("span", { className: "note" }, verdict.strength)),
    );
  });
  const failed = rival.comparison.problem;
  return [failed && problem(failed), table(["concept", "A", "B", "B against A"], rows, "verdicts"), cutNote(shared), note(KEY)];
}

/** A cell with one run's readability over time, its last value and its events. */
function course({ layer }, concept, palette) {
  const values = [...layer.headline()[concept.column]];
  const stop = (value, i) => `${scoreStyle(value, palette).background} 0 ${(100 * (i + 1)) / values.length}%`;
  const strip = h("span", { className: "strip", style: { background: `linear-gradient(90deg,${values.map(stop)})` } });
  return h("td", {}, h("div", { className: "course" }, strip, pill(values.at(-1), palette), h("small", {}, story(concept))));
}
