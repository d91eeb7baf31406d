// The view of the whole run: the chosen concept's timeline, above every concept's readability and events.
import { colourScale } from "./colours.js";
import { fill, h, note } from "./dom.js";
import { LABEL_WIDTH, conceptGrid, cutNote, firstRows, overColumn } from "./grid.js";
import { lineChart, ticks } from "./lines.js";
import { timeline } from "./timeline.js";
import { capital, fixed, fullMoment, interval, known, story } from "./words.js";

const MARKS = {
  start: ["circle", "● there from the start"],
  emerged: ["triangle-right", "▶\uFE0E emerged"],
  lost: ["x", "✖\uFE0E lost"],
};

export function emergenceView(update) {
  const chart = lineChart({ height: 210, left: LABEL_WIDTH, right: 0, pick: (snapshot) => update({ snapshot }) });
  const grid = conceptGrid(update);
  const [findings, title, footer] = [h("p", { className: "answer" }), h("h2"), h("div")];
  const key = h("span", { className: "legend" }, Object.values(MARKS).map(([, text]) => h("span", {}, text)));
  const element = h("div", { className: "emergence" }, findings, title, chart.element, h("h2", {}, "All concepts", key), grid.element, footer);

  function draw(scene) {
    const { layer, concept, stamps, palette } = scene;
    const rows = firstRows(scene.rows);
    fill(findings, layer.findings.join(" "));
    fill(title, h("span", {}, `${concept.name} in ${layer.name}`), h("small", {}, story(concept)));
    fill(footer, cutNote(scene.rows), orderNote(layer.order));
    return Promise.all([
      chart.draw(scene, [concept], () => timeline({ ...scene, colour: palette.accent })),
      grid.draw(scene, {
        rows,
        columns: stamps.length,
        column: scene.snapshot,
        inputs: [scene.rows],
        describe: (cellWidth) => heatMap(scene, rows, cellWidth, update),
      }),
    ]);
  }

  return { element, draw };
}

function heatMap({ layer, stamps, palette }, rows, cellWidth, update) {
  const places = stamps.map((_, snapshot) => layer.snapshots.indexOf(snapshot));
  const at = (name, { concept }, snapshot) => layer.headline(name)[concept.column][places[snapshot]] ?? NaN;
  const z = rows.map((row) => stamps.map((_, snapshot) => at("", row, snapshot)));
  const events = rows.flatMap(({ concept }, y) => concept.events.map((event) => ({ ...event, y })));
  const marks = {
    mode: "markers",
    x: events.map(({ snapshot }) => snapshot),
    y: events.map(({ y }) => y),
    marker: { symbol: events.map(({ kind }) => MARKS[kind][0]), size: 9, color: "#fff", line: { color: "#14181c", width: 1 } },
    hoverinfo: "skip",
  };
  const { values, texts } = ticks(stamps, layer.snapshots, (cellWidth * stamps.length) / 42);
  return {
    traces: [{ z, zmin: 0.5, zmax: 1, colorscale: colourScale(palette.scores) }, marks],
    header: values.map((snapshot, i) => h("span", { style: overColumn(snapshot, stamps.length) }, texts[i])),
    hover: ({ x, y }) => [
      rows[y].concept.name,
      fullMoment(stamps[x]),
      known(z[y][x])
        ? `${layer.measure} ${fixed(z[y][x], 3)} (${interval(at("low", rows[y], x), at("high", rows[y], x))})`
        : "no value on the curve",
      story(rows[y].concept),
    ],
    click: ({ x, y }) => update({ concept: rows[y].concept.name, neuron: null, snapshot: x }),
  };
}

function orderNote({ coarse_first: coarse, fine_first: fine, together, reason }) {
  return coarse + fine + together > 0 && note(`${capital(reason).replace(/\.$/, "")}.`);
}
