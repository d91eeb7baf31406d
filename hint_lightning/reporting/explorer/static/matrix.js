// The Shapley matrix: concepts against neurons, in an order of the user's choice.
import { colourBar, colourScale } from "./colours.js";
import { fill, h, menu, note } from "./dom.js";
import { conceptGrid, cutNote, firstRows, overColumn } from "./grid.js";
import { partNotice } from "./messages.js";
import { association, associationLines } from "./shares.js";
import { percent } from "./words.js";

const NARROWEST_LABEL = 11;

const OPTIONS = {
  neuronCount: ["Neurons", [["40", "top 40"], ["160", "top 160"], ["Infinity", "all"]]],
  neuronOrder: ["Sort neurons", [["grouped", "by best concept"], ["concept", "by chosen concept"], ["total", "by total"], ["index", "by index"]]],
  conceptOrder: ["Sort concepts", [["hierarchy", "by hierarchy"], ["readability", "by readability"], ["selectivity", "by selectivity"], ["neuron", "by chosen neuron"], ["name", "by name"]]],
};

export function matrixView(update) {
  const menus = Object.entries(OPTIONS).map(([key, [label]]) => [key, menu(label, (value) => update({ [key]: value }))]);
  const grid = conceptGrid(update);
  const [key, footer] = [h("div"), h("div")];
  const controls = h("div", { className: "controls" }, menus.map(([, { element }]) => element));

  function draw(scene) {
    const { state, matrix, palette } = scene;
    for (const [name, { set }] of menus) set(OPTIONS[name][1], state[name]);
    const rows = matrix.problem ? [] : sortedRows(scene);
    const places = rows.length ? sortedPlaces(scene, rows) : [];
    const z = rows.map(({ concept }) => places.map((place) => matrix.shares[concept.column][place]));
    const limit = Math.max(1e-6, ...z.map((row) => row.reduce((most, share) => Math.max(most, size(share)), 0)));
    const scale = colourBar(palette.signed, `against ${percent(limit)}`, `${percent(limit)} for`);
    fill(key, partNotice(matrix, scene, "Shapley matrix"), rows.length > 0 && h("div", { className: "legend" }, scale));
    fill(footer, cutNote(scene.rows), note("Each cell is a neuron's share of a concept's total Shapley value."));
    const neurons = places.map((place) => matrix.neurons[place]);
    return grid.draw(scene, {
      rows,
      columns: places.length,
      column: neurons.indexOf(state.neuron),
      inputs: [matrix, String(places), String(rows.map(({ concept }) => concept.column))],
      describe: (cellWidth) => ({
        traces: [{ z, zmin: -limit, zmax: limit, colorscale: colourScale(palette.signed) }],
        header: cellWidth >= NARROWEST_LABEL ? neurons.map(heading) : h("em", {}, `${neurons.length} neurons; point at a cell for its number`),
        hover: ({ x, y }) => associationLines(rows[y].concept, association(scene, rows[y].concept, neurons[x])),
        click: ({ x, y }) => update({ concept: rows[y].concept.name, neuron: neurons[x] }),
      }),
    });
  }

  function heading(neuron, index, { length }) {
    return h("button", { style: overColumn(index, length), onclick: () => update({ neuron }) }, String(neuron));
  }

  return { element: h("div", { className: "matrix" }, controls, key, grid.element, footer), draw };
}

const size = (share) => Math.abs(share) || 0;

function sortedRows({ state, rows, frame, matrix }) {
  const descending = (value) => (a, b) => value(b.concept) - value(a.concept);
  const order = {
    readability: descending(({ column }) => frame.scores?.[column].readability ?? 0),
    selectivity: descending(({ column }) => frame.scores?.[column].selectivity ?? 0),
    neuron: descending(({ column }) => size(matrix.shares[column][matrix.places.get(state.neuron)])),
    name: (a, b) => a.concept.name.localeCompare(b.concept.name, "en", { numeric: true }),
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
