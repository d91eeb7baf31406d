// A heat map with labelled rows. Its cells are the pixels of a canvas, and its highlights are plain elements.
import { changeDetector, fill, h, note, svg } from "../ui/dom.js";
import { chartArea } from "./area.js";
import { eventMark } from "./lines.js";

export const LABEL_WIDTH = 140;
const MOST_ROWS = 200;

export const firstRows = (rows) => rows.slice(0, MOST_ROWS);

export function cutNote(rows) {
  if (!rows.length) return note("No concept matches the search.");
  const text = `The first ${MOST_ROWS} of ${rows.length} concepts. Fold the tree or search to see others.`;
  return rows.length > MOST_ROWS && note(text);
}

/** Place an element over the `index`-th of `count` columns. */
export const overColumn = (index, count) => ({ left: `${(100 * index) / count}%`, width: `${100 / count}%` });

/** Head a map's columns with the ticks of a `snapshotAxis`. */
export function timeHeader(axis, width) {
  const heading = ([x, text]) => h("span", { style: overColumn(axis.xs.indexOf(x), axis.xs.length) }, text);
  return axis.ticks(width / 44).map(heading);
}

/** `pickRow` is given the name of a row whose label was clicked. */
export function heatMap(label, pickRow) {
  const canvas = h("canvas");
  const events = svg("svg", { class: "events" });
  const labels = h("div", { className: "row-labels" });
  const header = h("div", { className: "column-labels" });
  const rowMark = h("div", { className: "mark row" });
  const columnMark = h("div", { className: "mark column" });
  const rules = h("div", { className: "rules" });
  const area = chartArea(label, canvas, rules, rowMark, columnMark, events);
  const style = { gridTemplateColumns: `${LABEL_WIDTH}px minmax(0, 1fr)` };
  const corner = h("div", { className: "corner" });
  const element = h("div", { className: "grid", style }, corner, header, labels, area.element);
  const rowsChanged = changeDetector();
  const cellsChanged = changeDetector();

  function rowLabel([name, depth]) {
    const indent = { paddingLeft: `${Math.min(depth, 6) * 8}px` };
    return h("button", { title: name, tabIndex: -1, onclick: () => pickRow(name), style: indent }, name);
  }

  /**
   * `rows` are `[name, depth]`, and `row` and `column` are the chosen ones. `describe(width)` is called only if
   * `inputs` changed. It gives `header`, `marks`, and functions of a row and a column: `colour`, `lines` and `pick`.
   */
  function draw({ rows, row, columns, column, palette, inputs, describe }) {
    element.hidden = !rows.length || !columns;
    if (element.hidden) return;
    const height = rows.length > 32 ? 16 : 21;
    if (rowsChanged(JSON.stringify(rows))) fill(labels, rows.map(rowLabel));
    labels.style.gridAutoRows = `${height}px`;
    for (const [index, button] of [...labels.children].entries()) button.classList.toggle("chosen", index === row);
    rowMark.hidden = row < 0;
    columnMark.hidden = column < 0;
    Object.assign(rowMark.style, { top: `${row * height}px`, height: `${height}px` });
    Object.assign(columnMark.style, overColumn(column, columns));
    area.startAt(Math.max(0, row) * columns + Math.max(0, column));
    const width = area.element.clientWidth;
    if (!cellsChanged(palette, width, ...inputs)) return;

    const { header: headings, marks = [], colour, lines, pick } = describe(width);
    const cell = width / columns;
    const split = (item) => [Math.floor(item / columns), item % columns];
    paint(canvas, rows.length, columns, colour);
    canvas.style.imageRendering = cell >= 1 ? "pixelated" : "auto";
    fill(header, headings);
    const drawMark = (mark) => eventMark(mark.kind, (mark.column + 0.5) * cell, (mark.row + 0.5) * height);
    fill(events, marks.map(drawMark));
    rules.style.backgroundSize = `100% ${height}px, ${cell >= 10 ? 100 / columns : 100}% 100%`;
    area.offer({
      count: rows.length * columns,
      columns,
      find: (x, y) => Math.floor(y / height) * columns + Math.min(columns - 1, Math.max(0, Math.floor(x / cell))),
      box: (item) => [split(item)[1] * cell, split(item)[0] * height, cell, height],
      lines: (item) => lines(...split(item)),
      pick: (item) => pick(...split(item)),
    });
  }

  return { element, draw };
}

/** A cell whose colour is null stays empty. */
function paint(canvas, rows, columns, colour) {
  const pixels = new ImageData(columns, rows);
  for (let cell = 0; cell < rows * columns; cell++) {
    const channels = colour(Math.floor(cell / columns), cell % columns);
    if (!channels) continue;
    pixels.data.set(channels, 4 * cell);
    pixels.data[4 * cell + 3] = 255;
  }
  Object.assign(canvas, { width: columns, height: rows });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}
