// Numbers, moments and events as text.

export const known = (value) => Number.isFinite(value);
export const fixed = (value, digits = 2) => (known(value) ? value.toFixed(digits) : "–");
export const percent = (value, digits = 0) => (known(value) ? `${(100 * value).toFixed(digits)}%` : "–");
export const significant = (value, digits = 3) => (known(value) ? String(Number(value.toPrecision(digits))) : "–");
export const count = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;
export const interval = (low, high) => `${fixed(low)}–${fixed(high)}`;
export const signed = (value) => (known(value) ? `${value < 0 ? "−" : "+"}${fixed(Math.abs(value))}` : "–");

/** A snapshot's epoch, or what it is if it has none: "start", "test run". */
export const moment = (stamp) => (stamp.moment.startsWith("step") ? `epoch ${stamp.epoch}` : stamp.moment);
export const fullMoment = (stamp) => `${moment(stamp)}, step ${stamp.step}`;

export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const mean = (values) => sum(values.filter(known)) / values.filter(known).length;
export const capital = (word) => word[0].toUpperCase() + word.slice(1);

/** What became of a concept over the run. A bare epoch is that of its emergence. */
export const story = (concept) => concept.story.replace(/^(epoch|step)/, "emerged at $1");

/** One of a frame's scores of the layer's measure: readability, or selectivity for a run that was stored without it. */
export const headline = ({ measure }, score, part) =>
  score?.[!part ? measure : measure === "readability" ? `${measure}_${part}` : part];
