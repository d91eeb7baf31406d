// A chart of values over time. All its words lie outside the plotted area, where the cursor cannot cross them.
import { changeDetector, fill, h, svg } from "../ui/dom.js";
import { isKnown, significant } from "../ui/words.js";
import { chartArea, indexOfLeast } from "./area.js";
import { rangeOf, valueTicks } from "./axes.js";
import { faded } from "./colours.js";

const TOP = 8;
const BOTTOM = 22;
const TICK_WIDTH = 44;
const MOST_DOTS = 30;
const DASHES = { dash: "6 4", dot: "2 3", long: "10 3 2 3" };

export function lineChart({ label, height, left = 38, right = 8 }) {
  const picture = svg("svg", { height, width: "100%" });
  const cursor = h("div", { className: "cursor", style: { top: `${TOP}px`, bottom: `${BOTTOM}px` } });
  const area = chartArea(label, picture, cursor);
  const legend = h("div", { className: "legend" });
  const changed = changeDetector();

  /**
   * `at` is the cursor's place on the `axis`. `describe` is called only if `inputs` changed, and gives:
   *
   * - `series`: each `{ name, colour, x, y }`, with a `dash`, or with `low` for a band from there up to `y`;
   * - `range`, `levels` as `[value, word]`, and `marks` as `{ x, y, kind }`, which may all be left out;
   * - `lines(x)` for the tooltip, and `pick(x)`.
   */
  function draw({ axis, at, palette }, inputs, describe) {
    const width = Math.max(40, area.element.clientWidth - left - right);
    const across = (x) => left + width * axis.place(x);
    cursor.hidden = !axis.xs.includes(at);
    cursor.style.left = `${across(at)}px`;
    area.startAt(axis.xs.indexOf(at));
    if (!changed(axis, palette, width, ...inputs)) return;

    const { series: given, range, levels = [], marks = [], lines, pick } = describe();
    const series = given.map((one) => ({ ...one, stretches: stretchesOf(one, axis) }));
    const [low, high] = range ?? rangeOf(series.flatMap(({ y }) => [...y].filter(isKnown)));
    const up = (y) => TOP + ((height - TOP - BOTTOM) * (high - y)) / (high - low);
    const words = new Map(levels);
    const rule = (y) => [
      svg("line", { class: words.has(y) ? "level" : "rule", x1: left, x2: left + width, y1: up(y), y2: up(y) }),
      svg("text", { x: left - 5, y: up(y) + 4, "text-anchor": "end" }, `${words.get(y) ?? ""} ${significant(y, 4)}`),
    ];
    const isFree = (y) => levels.every(([level]) => Math.abs(up(level) - up(y)) > 11);
    const tick = ([x, text]) => svg("text", { x: across(x), y: height - 6, "text-anchor": "middle" }, text);
    const mark = ({ x, y, kind }) => eventMark(kind, across(x), up(y));
    fill(
      picture,
      [...valueTicks([low, high], height / 28).filter(isFree), ...words.keys()].map(rule),
      axis.ticks(width / TICK_WIDTH).map(tick),
      series.filter(({ low }) => low).map((one) => shadedBand(one, across, up)),
      series.filter(({ low }) => !low).map((one) => curve(one, across, up)),
      marks.filter(({ x, y }) => isKnown(across(x) + y)).map(mark),
    );
    fill(legend, series.map(legendEntry), h("span", { className: "axis-title" }, axis.title));
    const places = axis.xs.map(across);
    const nearest = (x) => indexOfLeast(places.map((place) => Math.abs(place - x)));
    area.offer({
      count: places.length,
      find: (x) => (x < left ? -1 : nearest(x)),
      box: (item) => [places[item] - 3, TOP, 6, height - TOP - BOTTOM],
      lines: (item) => [axis.name(axis.xs[item]), ...lines(axis.xs[item])],
      pick: pick && ((item) => pick(axis.xs[item])),
    });
  }

  return { element: h("div", { className: "lines" }, area.element, legend), draw };
}

const SHAPES = {
  start: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0",
  emerged: "M-3.5 -5L5 0L-3.5 5Z",
  returned: "M0 -5L5 0L0 5L-5 0Z",
  lost: "M-5 -3L-3 -5L0 -2L3 -5L5 -3L2 0L5 3L3 5L0 2L-3 5L-5 3L-2 0Z",
};

export const eventMark = (kind, x, y) =>
  svg("path", { class: "event", d: SHAPES[kind], transform: `translate(${x} ${y})` });

/**
 * Split a series into unbroken stretches, each a list of its rows. A value that is unknown breaks it, and so does a
 * snapshot on the axis that it lacks.
 */
function stretchesOf({ x, y, low }, axis) {
  const stretches = [];
  let previous = null;
  for (const [row, time] of x.entries()) {
    if (!isKnown(axis.place(time))) continue;
    if (!isKnown(y[row]) || (low && !isKnown(low[row]))) {
      previous = null;
      continue;
    }
    if (previous === null || axis.hasGap?.(previous, time)) stretches.push([]);
    stretches.at(-1).push(row);
    previous = time;
  }
  return stretches;
}

function shadedBand({ x, y, low, colour, stretches }, across, up) {
  const shade = faded(colour, 0.17);
  return stretches.map((rows) => {
    const upper = rows.map((row) => [across(x[row]), up(y[row])]);
    const lower = rows.map((row) => [across(x[row]), up(low[row])]);
    const points = [...upper, ...lower.reverse()].join(" ");
    return svg("polygon", { points, fill: shade, stroke: shade, "stroke-width": rows.length > 1 ? 0 : 12 });
  });
}

/** A solid line of few points has a dot on each. A point that stands alone always has one. */
function curve({ x, y, colour, dash, stretches }, across, up) {
  const style = { fill: "none", stroke: colour, "stroke-width": dash ? 1.5 : 2, "stroke-dasharray": DASHES[dash] };
  const hasDots = !dash && stretches.flat().length < MOST_DOTS;
  return stretches.map((rows) => {
    const points = rows.map((row) => [across(x[row]), up(y[row])]);
    const dots = hasDots || rows.length === 1 ? points : [];
    return [
      svg("polyline", { points: points.join(" "), ...style }),
      dots.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5, fill: colour })),
    ];
  });
}

function legendEntry({ name, colour, low, dash }) {
  const line = svg("line", {
    x2: 18,
    y1: 5,
    y2: 5,
    stroke: colour,
    "stroke-width": 2,
    "stroke-dasharray": DASHES[dash],
  });
  const band = svg("rect", { width: 18, height: 10, rx: 2, fill: faded(colour, 0.25) });
  return name && h("span", { className: "key" }, svg("svg", { width: 18, height: 10 }, low ? band : line), name);
}

/** The two levels that a chart of readability marks. */
export const levelsOf = ({ threshold }) => [
  [0.5, "chance"],
  [threshold, "threshold"],
];
