// The Shapley matrix: concepts against neurons, in an order of the user's choice.
import { colourAt, colourBar } from "./colours.js";
import { fill, h, menu, note } from "./dom.js";
import { cutNote, firstRows, heatMap, overColumn } from "./grid.js";
import { partNotice } from "./messages.js";
import { nameLine, neuronLabel } from "./names.js";
import { byName } from "./runs.js";
import { association, associationLines } from "./shares.js";
import { term } from "./terms.js";
import { withTooltip } from "./tooltip.js";
import { percent } from "./words.js";

const NARROWEST_LABEL = 10;

const OPTIONS = {
  neuronCount: ["Neurons", { 40: "top 40", 160: "top 160", Infinity: "all" }],
  neuronOrder: [
    "Sort neurons",
    { grouped: "by best concept", concept: "by chosen concept", total: "by total", index: "by index" },
  ],
  conceptOrder: [
    "Sort concepts",
    {
      hierarchy: "by hierarchy",
      readability: "by readability",
      selectivity: "by selectivity",
      neuron: "by chosen neuron",
      name: "by name",
    },
  ],
};

export function matrixView(update) {
  const menus = Object.entries(OPTIONS).map(([key, [label]]) => [
    key,
    menu(label, (value) => update({ [key]: value })),
  ]);
  const grid = heatMap("Shapley values by concept and neuron", (concept) => update({ concept, neuron: null }));
  const [notice, scale, footer] = [h("div"), h("span", { className: "legend" }), h("div")];
  const caption = note("Each cell is a ", term("neuron"), "'s share of a concept's total ", term("Shapley value"), ".");
  const controls = h(
    "div",
    { className: "controls" },
    menus.map(([, own]) => own.element),
  );
  const key = h("div", { className: "caption" }, caption, scale);
  const element = h("div", { className: "matrix" }, controls, notice, key, grid.element, footer);

  function draw(scene) {
    const { state, frame, matrix, palette } = scene;
    for (const [name, { set }] of menus) set(Object.entries(OPTIONS[name][1]), state[name]);
    const rows = matrix.problem ? [] : sortedRows(scene);
    const places = rows.length ? sortedPlaces(scene, rows) : [];
    const values = rows.map(({ concept }) => places.map((place) => matrix.shares[concept.column][place]));
    const limit = Math.max(1e-6, ...values.map((row) => row.reduce((most, share) => Math.max(most, size(share)), 0)));
    const neurons = places.map((place) => matrix.neurons[place]);
    fill(notice, partNotice(matrix, scene, "Shapley matrix"));
    fill(scale, rows.length > 0 && colourBar(palette.signed, `against ${percent(limit)}`, `${percent(limit)} for`));
    fill(footer, cutNote(scene.rows));

    const heading = (neuron, index) => {
      const own = { tabIndex: -1, style: overColumn(index, neurons.length), onclick: () => update({ neuron }) };
      const button = h("button", own, h("span", {}, neuronLabel(frame.names, neuron)));
      return withTooltip(button, () => [`neuron ${neuron}`, nameLine(frame.names, neuron)]);
    };
    const describe = (width) => {
      const isRoomy = width / neurons.length >= NARROWEST_LABEL;
      element.classList.toggle("with-names", isRoomy && frame.names?.size > 0);
      return {
        header: isRoomy
          ? neurons.map(heading)
          : h("em", {}, `${neurons.length} neurons; point at a cell for its number`),
        colour: (row, column) => colourAt(palette.signed, 0.5 + values[row][column] / limit / 2),
        lines(row, column) {
          const { concept } = rows[row];
          return associationLines(scene, concept, association(scene, concept, neurons[column]));
        },
        pick: (row, column) => update({ concept: rows[row].concept.name, neuron: neurons[column] }),
      };
    };
    grid.draw({
      rows: rows.map(({ concept, depth }) => [concept.name, depth]),
      row: rows.findIndex(({ concept }) => concept === scene.concept),
      columns: neurons.length,
      column: neurons.indexOf(state.neuron),
      palette,
      inputs: [matrix, frame, scene.reliance, String(places), String(rows.map(({ concept }) => concept.column))],
      describe,
    });
  }

  return { element, draw };
}

const size = (share) => Math.abs(share) || 0;

function sortedRows({ state, rows, frame, matrix }) {
  const descending = (value) => (a, b) => value(b.concept) - value(a.concept);
  const order = {
    readability: descending(({ column }) => frame.scores?.[column].readability ?? 0),
    selectivity: descending(({ column }) => frame.scores?.[column].selectivity ?? 0),
    neuron: descending(({ column }) => size(matrix.shares[column][matrix.places.get(state.neuron)])),
    name: (a, b) => byName(a.concept.name, b.concept.name),
  }[state.conceptOrder];
  return firstRows(order ? rows.map((row) => ({ ...row, depth: 0 })).sort(order) : rows);
}

/** Choose the neurons with the largest share of any shown concept, or of the chosen one, and put them in order. */
function sortedPlaces({ state, matrix, concept }, rows) {
  const all = matrix.neurons.map((_, place) => place);
  const [peak, best, total] = [0, 0, 0].map(() => new Float32Array(all.length));
  rows.forEach((item, row) => {
    matrix.shares[item.concept.column].forEach((share, place) => {
      total[place] += size(share);
      if (size(share) > peak[place]) [peak[place], best[place]] = [size(share), row];
    });
  });
  const weight = { concept: matrix.shares[concept.column].map(size), total }[state.neuronOrder] ?? peak;
  const chosen = all.sort((a, b) => weight[b] - weight[a]).slice(0, Number(state.neuronCount));
  if (state.neuronOrder === "index") return chosen.sort((a, b) => matrix.neurons[a] - matrix.neurons[b]);
  return state.neuronOrder === "grouped" ? chosen.sort((a, b) => best[a] - best[b]) : chosen;
}
