// The Shapley matrix: concepts against neurons, in an order of the user's choice.

import { colourAt, colourBar } from "../charts/colours.js";
import { cutNote, firstRows, heatMap, overColumn } from "../charts/heat_map.js";
import { MENU_ENTRIES } from "../state/address.js";
import { byName } from "../state/runs.js";
import { fill, h, menu, note } from "../ui/dom.js";
import { partNotice } from "../ui/messages.js";
import { association, associationLines, nameLine, neuronLabel } from "../ui/neurons.js";
import { term, withTooltip } from "../ui/tooltips.js";
import { percent } from "../ui/words.js";

const NARROWEST_LABEL = 10;
const MENU_LABELS = { neuronCount: "Neurons", neuronOrder: "Sort neurons", conceptOrder: "Sort concepts" };

export function matrixView(update) {
  const menus = new Map();
  const controls = h("div", { className: "controls" });
  for (const [choice, label] of Object.entries(MENU_LABELS)) {
    const picker = menu(label, (value) => update({ [choice]: value }));
    menus.set(choice, picker);
    controls.append(picker.element);
  }
  const grid = heatMap("Shapley values by concept and neuron", (concept) => update({ concept, neuron: null }));
  const notice = h("div");
  const scale = h("span", { className: "legend" });
  const footer = h("div");
  const caption = note("Each cell is a ", term("neuron"), "'s share of a concept's total ", term("Shapley value"), ".");
  const key = h("div", { className: "caption" }, caption, scale);
  const element = h("div", { className: "matrix" }, controls, notice, key, grid.element, footer);

  function draw(scene) {
    const { state, frame, matrix, palette } = scene;
    for (const [choice, picker] of menus) picker.set(MENU_ENTRIES[choice], state[choice]);
    const rows = matrix.problem ? [] : sortedRows(scene);
    const places = rows.length ? shownPlaces(scene, rows) : [];
    const neurons = places.map((place) => matrix.neurons[place]);
    const values = rows.map(({ concept }) => places.map((place) => matrix.shares[concept.column][place]));
    const limit = Math.max(1e-6, ...values.map(largestSize));
    const isWidened = neurons.length > Number(state.neuronCount);
    fill(notice, partNotice(matrix, scene, "Shapley matrix"));
    fill(scale, rows.length > 0 && colourBar(palette.signed, `against ${percent(limit)}`, `${percent(limit)} for`));
    fill(
      footer,
      cutNote(scene.rows),
      isWidened && note(`${neurons.length} neurons are shown, so that each concept's best one is among them.`),
    );

    function heading(neuron, column) {
      const style = overColumn(column, neurons.length);
      const label = h("span", {}, neuronLabel(frame.names, neuron));
      const button = h("button", { tabIndex: -1, style, onclick: () => update({ neuron }) }, label);
      return withTooltip(button, () => [`neuron ${neuron}`, nameLine(frame.names, neuron)]);
    }

    function describe(width) {
      const hasRoom = width / neurons.length >= NARROWEST_LABEL;
      const noLabels = h("em", {}, `${neurons.length} neurons; point at a cell for its number`);
      element.classList.toggle("with-names", hasRoom && frame.names?.size > 0);
      return {
        header: hasRoom ? neurons.map(heading) : noLabels,
        colour: (row, column) => colourAt(palette.signed, 0.5 + values[row][column] / limit / 2),
        lines(row, column) {
          const { concept } = rows[row];
          return associationLines(scene, concept, association(scene, concept, neurons[column]));
        },
        pick: (row, column) => update({ concept: rows[row].concept.name, neuron: neurons[column] }),
      };
    }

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
const largestSize = (shares) => shares.reduce((most, share) => Math.max(most, size(share)), 0);

function sortedRows({ state, rows, frame, matrix }) {
  const descending = (value) => (a, b) => value(b.concept) - value(a.concept);
  const orders = {
    readability: descending(({ column }) => frame.scores?.[column].readability ?? 0),
    selectivity: descending(({ column }) => frame.scores?.[column].selectivity ?? 0),
    neuron: descending(({ column }) => size(matrix.shares[column][matrix.places.get(state.neuron)])),
    name: (a, b) => byName(a.concept.name, b.concept.name),
  };
  const order = orders[state.conceptOrder];
  if (!order) return firstRows(rows);
  const flat = rows.map((row) => ({ ...row, depth: 0 }));
  return firstRows(flat.sort(order));
}

/**
 * Choose the columns, as places in the matrix, and put them in order. The chosen neuron is always among them. So is the
 * best neuron of each row and of the chosen concept, unless the user asked for the top ones of one concept or in total.
 */
function shownPlaces(scene, rows) {
  const { state, matrix, concept } = scene;
  const { peaks, bestRows, totals } = summariseNeurons(matrix, rows);
  let weights = peaks;
  if (state.neuronOrder === "concept") weights = matrix.shares[concept.column].map(size);
  if (state.neuronOrder === "total") weights = totals;
  const byWeight = (a, b) => weights[b] - weights[a];

  const shown = new Set();
  if (weights === peaks) {
    for (const row of [{ concept }, ...rows]) shown.add(bestPlace(scene, row.concept));
  }
  shown.add(matrix.places.get(state.neuron));
  shown.delete(undefined);
  for (const place of [...matrix.neurons.keys()].sort(byWeight)) {
    if (shown.size >= Number(state.neuronCount)) break;
    shown.add(place);
  }

  const places = [...shown].sort(byWeight);
  if (state.neuronOrder === "index") places.sort((a, b) => matrix.neurons[a] - matrix.neurons[b]);
  if (state.neuronOrder === "grouped") places.sort((a, b) => bestRows[a] - bestRows[b]);
  return places;
}

/** For each neuron: its largest share of any row, that row, and its shares in all rows together. */
function summariseNeurons(matrix, rows) {
  const peaks = new Float32Array(matrix.neurons.length);
  const bestRows = new Int32Array(matrix.neurons.length);
  const totals = new Float32Array(matrix.neurons.length);
  for (const [row, { concept }] of rows.entries()) {
    const shares = matrix.shares[concept.column];
    for (let place = 0; place < shares.length; place++) {
      const share = size(shares[place]);
      totals[place] += share;
      if (share <= peaks[place]) continue;
      peaks[place] = share;
      bestRows[place] = row;
    }
  }
  return { peaks, bestRows, totals };
}

/** The place of a concept's best neuron, if it has one. The frame's ranking is exact where the matrix is rounded. */
function bestPlace({ frame, matrix }, { column }) {
  if (frame.snapshot === matrix.snapshot) return matrix.places.get(frame.top[column][0]?.neuron);
  const sizes = matrix.shares[column].map(size);
  const largest = largestSize(sizes);
  return largest > 0 ? sizes.indexOf(largest) : undefined;
}
