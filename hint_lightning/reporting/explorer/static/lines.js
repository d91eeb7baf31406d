// A chart of values over a run's snapshots. Its cursor is a plain element, so the slider never redraws the chart.
import { faded } from "./colours.js";
import { fill, h, watcher } from "./dom.js";
import { plot } from "./plot.js";
import { fullMoment, known } from "./words.js";

/** Choose at most about `limit` ticks: epochs, or steps if some epoch has several snapshots. */
export function ticks(stamps, snapshots, limit) {
  const labels = snapshots.map((index) => stamps[index].label);
  const byEpoch = new Set(labels).size === labels.length;
  const every = [1, 2, 5, 10, 20, 50, 100, 200, 500].find((n) => snapshots.length / n <= limit) ?? 1000;
  const first = every > 1 && labels[0] === "start" ? 1 : 0;
  const values = snapshots.filter((_, place) => place % every === first);
  const texts = values.map((index) => (byEpoch ? stamps[index].label : String(stamps[index].step)));
  return { title: byEpoch ? "epoch" : "step", values, texts };
}

function points(x, y) {
  const kept = x.map((_, i) => i).filter((i) => known(y[i]));
  return { x: kept.map((i) => x[i]), y: kept.map((i) => y[i]) };
}

/** A series is `{ name, colour, x, y }`, with a `dash`, or with `low` for a band from there up to `y`. */
function trace({ x, y, low, colour, dash }) {
  const upper = points(x, y);
  if (!low) {
    const mode = upper.x.length < (dash ? 2 : 30) ? "lines+markers" : "lines";
    return { ...upper, mode, line: { color: colour, width: dash ? 1.5 : 2, dash }, marker: { size: 5 }, hoverinfo: "none" };
  }
  const lower = points(x, low);
  const outline = { x: [...upper.x, ...lower.x.reverse()], y: [...upper.y, ...lower.y.reverse()] };
  const line = { color: faded(colour, 0.17), width: upper.x.length > 1 ? 0 : 12 };
  return { ...outline, mode: "lines", fill: "toself", fillcolor: line.color, line, hoverinfo: "skip" };
}

function legendEntry({ name, colour, low, dash }) {
  const style = low ? { background: faded(colour, 0.25) } : { borderTop: `2px ${dash ? "dashed" : "solid"} ${colour}` };
  return name && h("span", { className: "key" }, h("i", { className: low ? "band" : "line", style }), name);
}

/** `pick` is called with the snapshot that was clicked. */
export function lineChart({ height, left = 34, right = 8, pick }) {
  const margin = { l: left, r: right, t: 8, b: 22 };
  const chart = plot();
  const cursor = h("div", { className: "cursor", style: { top: `${margin.t}px`, bottom: `${margin.b}px` } });
  const legend = h("div", { className: "legend" });
  const frame = h("div", { className: "chart", style: { height: `${height}px` } }, chart.element, cursor);
  const changed = watcher();

  /** `describe` gives `{ series, range, layout, lines }`, and is called only if `inputs` changed. */
  function draw({ stamps, snapshot, palette }, inputs, describe) {
    const width = frame.clientWidth - left - right;
    cursor.hidden = snapshot === undefined;
    cursor.style.left = `${left + (width * (snapshot + 0.5)) / stamps.length}px`;
    if (!changed(stamps, palette, width, ...inputs)) return null;

    const { series, range, layout, lines } = describe();
    const { title, values, texts } = ticks(stamps, series[0].x, width / 42);
    fill(legend, series.map(legendEntry), h("span", { className: "axis-title" }, title));
    const axis = { fixedrange: true, zeroline: false, gridcolor: palette.grid, showspikes: false };
    const xaxis = { ...axis, range: [-0.5, stamps.length - 0.5], tickvals: values, ticktext: texts, showgrid: false };
    const yaxis = { ...axis, range, nticks: Math.round(height / 32) + 1, tickformat: ".3~g" };
    return chart.draw(series.map(trace), { height, margin, xaxis, yaxis, hovermode: "x", ...layout }, palette, {
      hover: ({ x }) => [fullMoment(stamps[x]), ...lines(series[0].x.indexOf(x))],
      click: ({ x }) => pick?.(x),
    });
  }

  return { element: h("div", {}, frame, legend), draw };
}
