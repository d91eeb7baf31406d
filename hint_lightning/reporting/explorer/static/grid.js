// A heat map with a row for each concept. Its labels are buttons, and its highlights plain elements.
import { fill, h, note, watcher } from "./dom.js";
import { plot } from "./plot.js";

export const LABEL_WIDTH = 132;
const MOST_ROWS = 200;

export const firstRows = (rows) => rows.slice(0, MOST_ROWS);

export function cutNote(rows) {
  if (!rows.length) return note("No concept matches the search.");
  const text = `The first ${MOST_ROWS} of ${rows.length} concepts. Fold the tree or search to see others.`;
  return rows.length > MOST_ROWS && note(text);
}

/** Place an element over the `index`-th of `count` columns. */
export const overColumn = (index, count) => ({ left: `${(100 * index) / count}%`, width: `${100 / count}%` });

export function conceptGrid(update) {
  const chart = plot();
  const [labels, header] = [h("div", { className: "row-labels" }), h("div", { className: "column-labels" })];
  const [rowMark, columnMark] = [h("div", { className: "mark row" }), h("div", { className: "mark column" })];
  const rules = h("div", { className: "rules" }); // Plotly's own gaps make it paint every pixel, not one for each cell
  const cells = h("div", { className: "chart" }, chart.element, rules, rowMark, columnMark);
  const style = { gridTemplateColumns: `${LABEL_WIDTH}px minmax(0, 1fr)` };
  const element = h("div", { className: "grid", style }, h("div", { className: "corner" }), header, labels, cells);
  const [rowsChanged, cellsChanged] = [watcher(), watcher()];

  function rowLabel({ concept: { name }, depth }) {
    const onclick = () => update({ concept: name, neuron: null });
    return h("button", { title: name, onclick, style: { paddingLeft: `${Math.min(depth, 6) * 8}px` } }, name);
  }

  /** `describe` gives `{ traces, header, hover, click }`, and is called only if `inputs` changed. */
  function draw({ concept, palette }, { rows, columns, column, inputs, describe }) {
    element.hidden = !rows.length;
    if (element.hidden) return null;
    const [width, rowHeight] = [cells.clientWidth, rows.length > 32 ? 16 : 21];
    const row = rows.findIndex((item) => item.concept === concept);
    if (rowsChanged(JSON.stringify(rows.map((item) => [item.concept.name, item.depth])))) fill(labels, rows.map(rowLabel));
    labels.style.gridAutoRows = `${rowHeight}px`;
    [...labels.children].forEach((label, index) => label.classList.toggle("chosen", index === row));
    [rowMark.hidden, columnMark.hidden] = [row < 0, column < 0];
    Object.assign(rowMark.style, { top: `${row * rowHeight}px`, height: `${rowHeight}px` });
    Object.assign(columnMark.style, overColumn(column, columns));
    if (!cellsChanged(palette, width, ...inputs)) return null;

    const { traces: [heat, ...others], header: headings, ...handlers } = describe(width / columns);
    fill(header, headings);
    rules.style.backgroundSize = `100% ${rowHeight}px, ${width / columns >= 10 ? 100 / columns : 100}% 100%`;
    const axis = { visible: false, fixedrange: true };
    const layout = {
      height: Math.max(rows.length * rowHeight, 10),
      margin: { l: 0, r: 0, t: 0, b: 0 },
      xaxis: { ...axis, range: [-0.5, columns - 0.5] },
      yaxis: { ...axis, range: [rows.length - 0.5, -0.5] },
    };
    const map = { type: "heatmap", showscale: false, hoverinfo: "none", ...heat };
    return chart.draw([map, ...others], layout, palette, handlers);
  }

  return { element, draw };
}
