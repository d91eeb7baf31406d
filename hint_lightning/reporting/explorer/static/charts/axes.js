// The axes of charts. One of time is `{ xs, place(x), ticks(limit), title, name(x) }`, with places from 0 to 1.
import { fullMoment, isKnown } from "../ui/words.js";

const axes = new WeakMap();

/** A run's snapshots side by side, by index. Test runs are no part of training, unless they are all there is. */
export function snapshotAxis(overview, measured = []) {
  const { stamps } = overview;
  const isAllApart = stamps.every((stamp) => stamp.is_apart);
  const xs = [...stamps.keys()].filter((x) => isAllApart || !stamps[x].is_apart || measured.includes(x));
  if (String(axes.get(overview)?.xs) === String(xs)) return axes.get(overview);
  const byStep = stamps.some(({ moment }) => moment.startsWith("step"));
  const columns = new Map(xs.map((x, column) => [x, column]));
  function label(x) {
    const stamp = stamps[x];
    if (!byStep || stamp.step === 0 || stamp.is_apart) return stamp.label;
    return String(stamp.step ?? "?");
  }

  const axis = {
    xs,
    place: (x) => (columns.get(x) + 0.5) / xs.length,
    hasGap: (before, after) => stamps.slice(before + 1, after).some((stamp) => stamp.failure && !stamp.is_apart),
    ticks(limit) {
      const every = roundStep(Math.max(1, xs.length / limit));
      const first = every > 1 && stamps[xs[0]].step === 0 ? 1 : 0;
      return xs.filter((_, column) => column % every === first).map((x) => [x, label(x)]);
    },
    title: byStep ? "step" : "epoch",
    name: (x) => fullMoment(stamps[x]),
  };
  axes.set(overview, axis);
  return axis;
}

/** Epochs or steps on one scale for several runs. The untrained model stands at epoch -1, or at step 0. */
export function sharedAxis(times, title) {
  const xs = [...new Set(times)].sort((a, b) => a - b);
  const first = xs[0];
  const last = xs.at(-1);
  const cell = (last - first) / (xs.length - 1) || 1;
  const isStart = (x) => x === (title === "step" ? 0 : -1);
  return {
    xs,
    cell,
    place: (x) => (x - first + cell / 2) / (last - first + cell),
    ticks(limit) {
      const every = roundStep(Math.max(1, (last - first + cell) / limit));
      const round = roundValues(first, last, every).filter((x) => x >= 0);
      if (first < 0 && every === 1) round.unshift(first);
      return round.map((x) => [x, isStart(x) ? "start" : String(x)]);
    },
    title,
    name: (x) => (isStart(x) ? "start" : `${title} ${x}`),
  };
}

/** About `limit` round values between two ends. */
export const valueTicks = ([low, high], limit) => roundValues(low, high, roundStep((high - low) / limit));

/** A range that holds the values, which must be known, with a little room at both ends. */
export function rangeOf(values) {
  const low = values.reduce((least, value) => Math.min(least, value), Infinity);
  const high = values.reduce((most, value) => Math.max(most, value), -Infinity);
  if (low > high) return [0, 1];
  const room = (high - low) * 0.08 || Math.abs(high) * 0.1 || 1;
  return [low - room, high + room];
}

/** The range of a chart of ROC areas: from below chance, or the lowest value, to above perfect. */
export const scoreRange = (values) => [Math.min(0.47, ...values.filter(isKnown)) - 0.02, 1.02];

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least * 0.999);
}

function roundValues(low, high, step) {
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, i) => Number(((first + i) * step).toPrecision(10)));
}
