// The view of the whole run: the chosen concept's timeline and its layers, above every concept's readability.
import { scoreColour } from "./colours.js";
import { fill, h, note, svg, watcher } from "./dom.js";
import { LABEL_WIDTH, cutNote, firstRows, heatMap, timeHeader } from "./grid.js";
import { eventMark, lineChart } from "./lines.js";
import { explained, storyTerm, term } from "./terms.js";
import { VERDICTS } from "./glossary.js";
import { EVENTS, eventLines, timeline } from "./timeline.js";
import { capital, fixed, interval, known, story } from "./words.js";

export function emergenceView(update) {
  const chart = lineChart({ label: "Readability over the run", height: 190, left: LABEL_WIDTH, right: 0 });
  const layers = heatMap("Readability by layer and snapshot", (layer) => update({ layer, neuron: null }));
  const concepts = heatMap("Readability by concept and snapshot", (concept) => update({ concept, neuron: null }));
  const [title, layerTitle, footer] = [h("h2"), h("h3"), h("div")];
  const byLayer = h("div", { className: "by-layer" }, layerTitle, layers.element);
  const all = h("div", { className: "by-concept" }, h("h3", {}, "All concepts", eventKey()), concepts.element, footer);
  const changed = watcher();

  function draw(scene) {
    const { overview, layer, concept, axis, snapshot, palette } = scene;
    if (changed(concept, scene.rows)) {
      fill(title, h("span", {}, `${concept.name} in ${layer.name}`), h("small", {}, storyTerm(concept)));
      fill(layerTitle, `${concept.name} in each layer`);
      fill(footer, cutNote(scene.rows), orderNote(layer.order));
    }
    const pick = (x) => update({ snapshot: x });
    chart.draw({ ...scene, at: snapshot }, [concept], () => ({ ...timeline(scene), pick }));

    const time = { columns: axis.xs.length, column: axis.xs.indexOf(snapshot), palette };
    const twins = overview.layers.filter((own) => own.byName.has(concept.name));
    const rows = firstRows(scene.rows);
    byLayer.hidden = twins.length < 2;
    layers.draw({
      ...time,
      rows: twins.map(({ name }) => [name, 0]),
      row: twins.indexOf(layer),
      inputs: [concept],
      describe: (width) =>
        cells(
          scene,
          twins.map((own) => [own, own.byName.get(concept.name)]),
          width,
          update,
        ),
    });
    concepts.draw({
      ...time,
      rows: rows.map((row) => [row.concept.name, row.depth]),
      row: rows.findIndex((row) => row.concept === concept),
      inputs: [scene.rows],
      describe: (width) =>
        cells(
          scene,
          rows.map((row) => [layer, row.concept]),
          width,
          update,
        ),
    });
  }

  return { element: h("div", { className: "emergence" }, title, chart.element, byLayer, all), draw };
}

/** Describe a map whose rows are each `[layer, concept]`. */
function cells({ axis, palette }, rows, width, update) {
  const at = (part, row, column) => {
    const [layer, concept] = rows[row];
    return layer.headline(part)[concept.column][layer.snapshots.indexOf(axis.xs[column])];
  };
  const marksOf = ([, { events }], row) =>
    events.map(({ kind, snapshot }) => ({ kind, row, column: axis.xs.indexOf(snapshot) }));
  return {
    header: timeHeader(axis, width),
    marks: rows.flatMap(marksOf).filter(({ column }) => column >= 0),
    colour: (row, column) => scoreColour(at("", row, column), palette),
    lines(row, column) {
      const [layer, concept] = rows[row];
      const [value, low, high] = ["", "low", "high"].map((part) => at(part, row, column));
      return [
        `${concept.name} in ${layer.name}`,
        axis.name(axis.xs[column]),
        known(value) ? `${layer.measure} ${fixed(value, 3)} (${interval(low, high)})` : "not measured",
        eventLines(concept, axis.xs[column])[0] ?? story(concept),
      ];
    },
    pick(row, column) {
      const [layer, concept] = rows[row];
      update({ layer: layer.name, concept: concept.name, neuron: null, snapshot: axis.xs[column] });
    },
  };
}

function eventKey() {
  const entry = ([kind, words]) => {
    const mark = svg("svg", { width: 12, height: 12 }, eventMark(kind, 6, 6));
    return h("span", { className: "key" }, mark, explained(words, [capital(words), VERDICTS.story[words]]));
  };
  return h("span", { className: "legend" }, Object.entries(EVENTS).map(entry), term("threshold"));
}

function orderNote({ coarse_first: coarse, fine_first: fine, together, reason }) {
  const meaning = "A nested pair is a concept and one below it. The one that made half of its gain sooner came first.";
  return coarse + fine + together > 0 && note(`${capital(reason).replace(/\.$/, "")}. ${meaning}`);
}
