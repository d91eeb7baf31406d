// A chart of values over time. All its words lie outside the plotted area, where the cursor cannot cross them.
import { rangeOf, valueTicks } from "./axes.js";
import { faded } from "./colours.js";
import { fill, h, svg, watcher } from "./dom.js";
import { chartFrame } from "./pointing.js";
import { known, significant } from "./words.js";

const [TOP, BOTTOM, TICK_WIDTH] = [8, 22, 44];
const DASHES = { dash: "6 4", dot: "2 3", long: "10 3 2 3" };

export function lineChart({ label, height, left = 38, right = 8 }) {
  const picture = svg("svg", { height, width: "100%" });
  const cursor = h("div", { className: "cursor", style: { top: `${TOP}px`, bottom: `${BOTTOM}px` } });
  const frame = chartFrame(label, picture, cursor);
  const legend = h("div", { className: "legend" });
  const changed = watcher();

  /**
   * `at` is the cursor's place on the `axis`. `describe` is called only if `inputs` changed, and gives:
   *
   * - `series`: each `{ name, colour, x, y }`, with a `dash`, or with `low` for a band from there up to `y`;
   * - `range`, `levels` as `[value, word]`, and `marks` as `{ x, y, kind }`, which may all be left out;
   * - `lines(x)` for the tooltip, and `pick(x)`.
   */
  function draw({ axis, at, palette }, inputs, describe) {
    const width = Math.max(40, frame.element.clientWidth - left - right);
    const across = (x) => left + width * axis.place(x);
    cursor.hidden = !axis.xs.includes(at);
    cursor.style.left = `${across(at)}px`;
    frame.startAt(axis.xs.indexOf(at));
    if (!changed(axis, palette, width, ...inputs)) return;

    const { series, levels = [], marks = [], lines, pick, ...rest } = describe();
    const [low, high] = rest.range ?? rangeOf(series.flatMap(({ y }) => [...y].filter(known)));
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
      series.toSorted((a, b) => !a.low - !b.low).map((one) => curve(one, across, up)),
      marks.filter(({ x, y }) => known(across(x) + y)).map(mark),
    );
    fill(legend, series.map(legendEntry), h("span", { className: "axis-title" }, axis.title));
    const places = axis.xs.map(across);
    const nearest = (x) => places.reduce((best, p, i) => (Math.abs(p - x) < Math.abs(places[best] - x) ? i : best), 0);
    frame.offer({
      count: places.length,
      find: (x) => (x < left ? -1 : nearest(x)),
      box: (item) => [places[item] - 3, TOP, 6, height - TOP - BOTTOM],
      lines: (item) => [axis.name(axis.xs[item]), ...lines(axis.xs[item])],
      pick: pick && ((item) => pick(axis.xs[item])),
    });
  }

  return { element: h("div", { className: "lines" }, frame.element, legend), draw };
}

const SHAPES = {
  start: "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0",
  emerged: "M-3.5 -5L5 0L-3.5 5Z",
  lost: "M-5 -3L-3 -5L0 -2L3 -5L5 -3L2 0L5 3L3 5L0 2L-3 5L-5 3L-2 0Z",
};

export const eventMark = (kind, x, y) =>
  svg("path", { class: "event", d: SHAPES[kind], transform: `translate(${x} ${y})` });

function curve({ x, y, low, colour, dash, width = dash ? 1.5 : 2 }, across, up) {
  const points = (values) => x.map((own, i) => [across(own), up(values[i] ?? NaN)]).filter(([a, b]) => known(a + b));
  const upper = points(y);
  if (low) {
    const [shade, outline] = [faded(colour, 0.17), [...upper, ...points(low).reverse()].join(" ")];
    return svg("polygon", { points: outline, fill: shade, stroke: shade, "stroke-width": upper.length > 1 ? 0 : 12 });
  }
  const style = { fill: "none", stroke: colour, "stroke-width": width, "stroke-dasharray": DASHES[dash] };
  const dots = upper.length < (width < 2 ? 2 : 30) ? upper : [];
  return [
    svg("polyline", { points: upper.join(" "), ...style }),
    dots.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5, fill: colour })),
  ];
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
