// Numbers, moments and events as text.

const UNKNOWN = "–";

export const isKnown = (value) => Number.isFinite(value);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const mean = (values) => sum(values.filter(isKnown)) / values.filter(isKnown).length;

/** Round as Python prints: `toFixed` alone would take an exact tie, such as 0.625, up and not to the even digit. */
function rounded(value, digits) {
  const isTie = Math.abs(value * 2 ** (digits + 1)) % 2 === 1;
  if (!isTie) return value.toFixed(digits);
  const scale = 10 ** digits;
  return ((2 * Math.round((value * scale) / 2)) / scale).toFixed(digits);
}

// Scores are stored as float32. `Math.fround` restores that very number, whether it came as text or in an array.
export const fixed = (value, digits = 2) => (isKnown(value) ? rounded(Math.fround(value), digits) : UNKNOWN);

export function percent(value, digits = 0) {
  return isKnown(value) ? `${rounded(100 * Math.fround(value), digits)}%` : UNKNOWN;
}

export function significant(value, digits = 3) {
  return isKnown(value) ? String(Number(Math.fround(value).toPrecision(digits))) : UNKNOWN;
}

export function signed(value) {
  if (!isKnown(value)) return UNKNOWN;
  return `${value < 0 ? "−" : "+"}${fixed(Math.abs(value))}`;
}

export const interval = (low, high) => `${fixed(low)}–${fixed(high)}`;
export const count = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;
export const capital = (word) => word[0].toUpperCase() + word.slice(1);

/** A snapshot's epoch, or what it is if it has none: "start", "test run". */
export const moment = (stamp) => (stamp.moment.startsWith("step") ? `epoch ${stamp.epoch}` : stamp.moment);

/** The same with its step, which a damaged snapshot lacks. */
export const fullMoment = (stamp) => (stamp.step === null ? stamp.moment : `${moment(stamp)}, step ${stamp.step}`);

/** Name some snapshots, or the first and the last of many. */
export function listMoments(stamps) {
  const moments = stamps.map((stamp) => stamp.moment);
  return moments.length > 3 ? `${moments[0]}, …, ${moments.at(-1)}` : moments.join(", ");
}

/** What became of a concept over the run. A bare epoch is that of its emergence. */
export function story(concept) {
  const text = concept.story.replace(/^(epoch|step)/, "emerged at $1");
  const missing = concept.events.flatMap((event) => event.missingBefore);
  return missing.length ? `${text}, or earlier (no results: ${listMoments(missing)})` : text;
}

/** One of a frame's scores of the layer's measure: readability, or selectivity for a run that was stored without it. */
export function headline({ measure }, score, part) {
  if (!part) return score?.[measure];
  return score?.[measure === "readability" ? `readability_${part}` : part];
}
