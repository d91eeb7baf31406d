// One concept's readability over a run, with its interval, its controls and its events.
import { term } from "./terms.js";
import { fixed, interval, known } from "./words.js";

export const levelsOf = ({ threshold }) => [
  [0.5, "chance"],
  [threshold, "threshold"],
];

/** Describe the chart for `lineChart`. */
export function timeline({ overview, layer, concept, palette }) {
  const [x, colour] = [layer.snapshots, palette.accent];
  const parts = ["", "low", "high", "control_mean", "control_high", "among_siblings"];
  const [value, low, high, mean, top, siblings] = parts.map((part) => layer.headline(part)[concept.column]);
  const hasBaseline = known(concept.start) && overview.stamps[x[0]].step > 0;
  const series = [
    { name: term(layer.measure), x, y: value, colour },
    { name: term("95% interval"), x, y: high, low, colour },
    hasBaseline && { name: term("baseline"), x, y: x.map(() => concept.start), colour: palette.ink, dash: "long" },
    siblings.some(known) && { name: term("among siblings"), x, y: siblings, colour, dash: "dot" },
    mean.some(known) && { name: term("random groups"), x, y: mean, colour: palette.muted, dash: "dash" },
    mean.some(known) && { x, y: top, low: mean, colour: palette.muted },
  ];
  return {
    series: series.filter(Boolean),
    range: [Math.min(0.47, ...[...low, ...siblings, concept.start].filter(known)) - 0.02, 1.02],
    levels: levelsOf(overview),
    marks: concept.events.map(({ kind, snapshot }) => ({ kind, x: snapshot, y: value[x.indexOf(snapshot)] })),
    lines(snapshot) {
      const row = x.indexOf(snapshot);
      if (!known(value[row])) return ["not measured"];
      return [
        `${layer.measure} ${fixed(value[row], 3)} (${interval(low[row], high[row])})`,
        known(siblings[row]) && `among siblings ${fixed(siblings[row])}`,
        known(mean[row]) && `random groups ${fixed(mean[row])}, up to ${fixed(top[row])}`,
        ...eventLines(concept, snapshot),
      ];
    },
  };
}

export const EVENTS = { start: "from the start", emerged: "emerged", lost: "lost" };

export function eventLines({ events }, snapshot) {
  return events.filter((event) => event.snapshot === snapshot).map(({ kind, reason }) => `${EVENTS[kind]}: ${reason}`);
}
