// Numbers, moments and events as text.

export const known = (value) => Number.isFinite(value);
export const fixed = (value, digits = 2) => (known(value) ? value.toFixed(digits) : "–");
export const percent = (value, digits = 0) => (known(value) ? `${(100 * value).toFixed(digits)}%` : "–");
export const significant = (value, digits = 3) => (known(value) ? String(Number(value.toPrecision(digits))) : "–");
export const count = (number, one, many = `${one}s`) => `${number} ${number === 1 ? one : many}`;
export const interval = (low, high) => `${fixed(low)}–${fixed(high)}`;

export const moment = (stamp) => (stamp.step === 0 ? "start" : `epoch ${stamp.epoch}`);
export const fullMoment = (stamp) => `${moment(stamp)}, step ${stamp.step}${stamp.stage === "test" ? ", test" : ""}`;

export const capital = (word) => word[0].toUpperCase() + word.slice(1);

/** What became of a concept over the run. A bare epoch is that of its emergence. */
export const story = (concept) => concept.story.replace(/^(epoch|step)/, "emerged at $1");

/** One of a frame's scores of the layer's measure: readability, or selectivity for a run that was stored without it. */
export const headline = ({ measure }, score, part) =>
  score?.[!part ? measure : measure === "readability" ? `${measure}_${part}` : part];

const METHODS = { causal: "causal concepts", bottleneck: "concept bottleneck", min_entropy: "min-entropy regions" };

export function runOptions(runs) {
  const options = runs.map(({ id, name, method }) => [id, method === "hint" ? name : `${name} · ${METHODS[method] ?? method}`]);
  return options.sort((a, b) => a[1].localeCompare(b[1], "en", { numeric: true }));
}
