// The view of the whole run: the chosen concept's timeline and its layers, above every concept's readability.

import { scoreRange } from "../charts/axes.js";
import { scoreColour } from "../charts/colours.js";
import { cutNote, firstRows, heatMap, LABEL_WIDTH, timeHeader } from "../charts/heat_map.js";
import { eventMark, levelsOf, lineChart } from "../charts/lines.js";
import { changeDetector, fill, h, note, svg } from "../ui/dom.js";
import { VERDICTS } from "../ui/glossary.js";
import { defined, storyTerm, term } from "../ui/tooltips.js";
import { capital, fixed, interval, isKnown, story } from "../ui/words.js";

export function emergenceView(update) {
  const chart = lineChart({ label: "Readability over the run", height: 190, left: LABEL_WIDTH, right: 0 });
  const layers = heatMap("Readability by layer and snapshot", (layer) => update({ layer, neuron: null }));
  const concepts = heatMap("Readability by concept and snapshot", (concept) => update({ concept, neuron: null }));
  const title = h("h2");
  const layerTitle = h("h3");
  const footer = h("div");
  const byLayer = h("div", { className: "by-layer" }, layerTitle, layers.element);
  const all = h("div", { className: "by-concept" }, h("h3", {}, "All concepts", eventKey()), concepts.element, footer);
  const changed = changeDetector();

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
    const holders = overview.layers.filter((other) => other.byName.has(concept.name));
    const layerRows = holders.map((other) => [other, other.byName.get(concept.name)]);
    byLayer.hidden = holders.length < 2;
    layers.draw({
      ...time,
      rows: holders.map(({ name }) => [name, 0]),
      row: holders.indexOf(layer),
      inputs: [concept],
      describe: (width) => cells(scene, layerRows, width, update),
    });

    const rows = firstRows(scene.rows);
    const conceptRows = rows.map((row) => [layer, row.concept]);
    concepts.draw({
      ...time,
      rows: rows.map((row) => [row.concept.name, row.depth]),
      row: rows.findIndex((row) => row.concept === concept),
      inputs: [scene.rows],
      describe: (width) => cells(scene, conceptRows, width, update),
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
        isKnown(value) ? `${layer.measure} ${fixed(value, 3)} (${interval(low, high)})` : "not measured",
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
    return h("span", { className: "key" }, mark, defined(words, VERDICTS.story[words]));
  };
  return h("span", { className: "legend" }, Object.entries(EVENTS).map(entry), term("threshold"));
}

function orderNote({ coarse_first: coarse, fine_first: fine, together, reason }) {
  const meaning = "A nested pair is a concept and one below it. The one that made half of its gain sooner came first.";
  return coarse + fine + together > 0 && note(`${capital(reason).replace(/\.$/, "")}. ${meaning}`);
}

/** Describe the chart for `lineChart`. */
function timeline({ overview, layer, concept, palette }) {
  const x = layer.snapshots;
  const colour = palette.accent;
  const parts = ["", "low", "high", "control_mean", "control_high", "among_siblings"];
  const [value, low, high, mean, top, siblings] = parts.map((part) => layer.headline(part)[concept.column]);
  const hasBaseline = isKnown(concept.start) && overview.stamps[x[0]].step > 0;
  const series = [
    { name: term(layer.measure), x, y: value, colour },
    { name: term("95% interval"), x, y: high, low, colour },
    hasBaseline && { name: term("baseline"), x, y: x.map(() => concept.start), colour: palette.ink, dash: "long" },
    siblings.some(isKnown) && { name: term("among siblings"), x, y: siblings, colour, dash: "dot" },
    mean.some(isKnown) && { name: term("random groups"), x, y: mean, colour: palette.muted, dash: "dash" },
    mean.some(isKnown) && { x, y: top, low: mean, colour: palette.muted },
  ];
  return {
    series: series.filter(Boolean),
    range: scoreRange([...low, ...siblings, concept.start]),
    levels: levelsOf(overview),
    marks: concept.events.map(({ kind, snapshot }) => ({ kind, x: snapshot, y: value[x.indexOf(snapshot)] })),
    lines(snapshot) {
      const row = x.indexOf(snapshot);
      if (!isKnown(value[row])) return ["not measured"];
      return [
        `${layer.measure} ${fixed(value[row], 3)} (${interval(low[row], high[row])})`,
        isKnown(siblings[row]) && `among siblings ${fixed(siblings[row])}`,
        isKnown(mean[row]) && `random groups ${fixed(mean[row])}, up to ${fixed(top[row])}`,
        ...eventLines(concept, snapshot),
      ];
    },
  };
}

const EVENTS = { start: "from the start", emerged: "emerged", lost: "lost", returned: "back" };

function eventLines({ events }, snapshot) {
  return events.filter((event) => event.snapshot === snapshot).map(({ kind, reason }) => `${EVENTS[kind]}: ${reason}`);
}
