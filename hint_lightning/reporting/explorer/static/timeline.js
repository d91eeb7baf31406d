// One concept's readability over a run, with its interval, its controls and its events.
import { fixed, interval, known } from "./words.js";

const EVENTS = { start: "there from the start", emerged: "emerged", lost: "lost" };

/** Describe the chart for `lineChart`. `floor` is the lowest value on its axis. */
export function timeline({ overview, layer, concept, palette, colour, floor = lowest(layer, concept) }) {
  const x = layer.snapshots;
  const curve = (name) => layer.headline(name)[concept.column];
  const [value, low, high, mean, top] = ["", "low", "high", "control_mean", "control_high"].map(curve);
  const siblings = curve("among_siblings");
  const controls = [
    { name: "random groups: mean", x, y: mean, colour: palette.muted, dash: "dash" },
    { name: "up to 95th percentile", x, y: top, low: mean, colour: palette.muted },
  ];
  const levels = [[0.5, "chance"], [overview.threshold, "threshold"]];
  return {
    series: [
      { name: layer.measure, x, y: value, colour },
      { name: "95% interval", x, y: high, low, colour },
      ...(known(concept.start) && overview.stamps[x[0]].step > 0 ? [{ name: "before training", x, y: x.map(() => concept.start), colour: palette.ink, dash: "dashdot" }] : []),
      ...(siblings.some(known) ? [{ name: "among siblings", x, y: siblings, colour, dash: "dot" }] : []),
      ...(mean.some(known) ? controls : []),
    ],
    range: [floor, 1.02],
    layout: {
      shapes: levels.map(([y]) => level(y, palette)),
      annotations: [
        ...levels.map(([y, text]) => ({ text, y, x: 1, xref: "paper", yanchor: "bottom", showarrow: false })),
        ...concept.events.map((event) => flag(event, value[x.indexOf(event.snapshot)], palette)),
      ],
    },
    lines: (row) => [
      `${layer.measure} ${fixed(value[row], 3)} (${interval(low[row], high[row])})`,
      known(siblings[row]) && `among siblings ${fixed(siblings[row])}`,
      known(mean[row]) && `random groups ${fixed(mean[row])}, up to ${fixed(top[row])}`,
    ],
  };
}

export function lowest(layer, concept) {
  const values = ["low", "among_siblings"].flatMap((name) => [...layer.headline(name)[concept.column]]);
  return Math.min(0.45, ...[...values, concept.start].filter(known)) - 0.02;
}

function level(y, palette) {
  const line = { color: palette.muted, width: 1, dash: "dot" };
  return { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line, opacity: 0.7, layer: "below" };
}

function flag({ kind, snapshot }, y, palette) {
  const arrow = { arrowhead: 0, arrowwidth: 1, arrowcolor: palette.ink, standoff: 3, ax: 14, ay: kind === "lost" ? -30 : 30 };
  return { text: EVENTS[kind], x: snapshot, y, xanchor: "left", font: { color: palette.ink }, bgcolor: palette.paper, ...arrow };
}
