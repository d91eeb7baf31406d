// One neuron's part in one concept, as numbers, as words and as a bar.
import { h } from "./dom.js";
import { known, percent, significant } from "./words.js";

/** A concept's top neurons have exact values, a rank and an error; the matrix gives the rest, rounded. */
export function association({ frame, matrix }, { column }, neuron) {
  const top = frame.snapshot === matrix.snapshot && frame.top[column].find((link) => link.neuron === neuron);
  if (top) return top;
  const signed = matrix.shares[column][matrix.places.get(neuron)];
  const share = Math.abs(signed);
  return { neuron, share, sign: Math.sign(signed), value: share * matrix.totals[column], rough: matrix.steps < 1000 };
}

export function associationLines(concept, { neuron, share, sign, value, error, rank, rough }) {
  const title = `neuron ${neuron} · ${concept.name}`;
  if (!known(share)) return [title, "This concept has no Shapley values here."];
  const exact = `${significant(value)}${known(error) ? ` ± ${significant(error, 2)} from sampling subsets` : ""}`;
  return [
    title,
    `Shapley value ${rough ? `≈ ${significant(value, 2)}` : exact}`,
    `${percent(share, 1)} of the concept's total${rank ? `, rank ${rank}` : ""}`,
    sign !== 0 && `speaks ${sign > 0 ? "for" : "against"} the concept`,
  ];
}

export function shareBar({ share, sign }, largest) {
  const bar = h("i", { className: sign < 0 ? "against" : "for", style: { width: `${(100 * share) / (largest || 1)}%` } });
  return [h("span", { className: "bar" }, bar), h("span", { className: "number" }, percent(share, 1))];
}

export function signKey() {
  const entry = (side) => h("span", { className: "key" }, h("i", { className: `band ${side}` }), side);
  return h("span", { className: "legend" }, entry("for"), entry("against"));
}
