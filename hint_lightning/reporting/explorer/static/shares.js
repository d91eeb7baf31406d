// One neuron's part in one concept, as numbers, as words and as a bar.
import { h } from "./dom.js";
import { nameLine } from "./names.js";
import { term } from "./terms.js";
import { known, percent, significant } from "./words.js";

/** A concept's top neurons have exact values, a rank and an error; the matrix gives the rest, rounded. */
export function association({ frame, matrix }, { column }, neuron) {
  const top = frame.snapshot === matrix.snapshot && frame.top[column].find((link) => link.neuron === neuron);
  if (top) return top;
  const signed = matrix.shares[column][matrix.places.get(neuron)];
  const share = Math.abs(signed);
  return { neuron, share, sign: Math.sign(signed), value: share * matrix.totals[column], rough: matrix.steps < 1000 };
}

/** A neuron's reliance for a concept, or NaN. It is exact for the top neurons, and otherwise needs the matrix. */
export function relianceOf({ frame, reliance }, { column }, neuron) {
  const isOfFrame = !reliance?.values || reliance.snapshot === frame.snapshot;
  const top = isOfFrame && frame.relied_on?.[column].find(([own]) => own === neuron);
  return top ? top[1] : (reliance?.values?.[column][reliance.places.get(neuron)] ?? NaN);
}

export function associationLines(scene, concept, { neuron, share, sign, value, error, rank, rough }) {
  const head = [`neuron ${neuron} · ${concept.name}`, nameLine(scene.frame.names, neuron)];
  if (!known(share)) return [...head, "This concept has no Shapley values here."];
  const exact = `${significant(value)}${known(error) ? ` ± ${significant(error, 2)} from sampling subsets` : ""}`;
  const reliance = relianceOf(scene, concept, neuron);
  return [
    ...head,
    `Shapley value ${rough ? `≈ ${significant(value, 2)}` : exact}`,
    `${percent(share, 1)} of the concept's total${rank ? `, rank ${rank}` : ""}`,
    sign !== 0 && `speaks ${sign > 0 ? "for" : "against"} the concept`,
    known(reliance) && `reliance ${significant(reliance, 2)}`,
  ];
}

/** A bar for a share from 0 to 1. `kind` is its class: "for", "against" or "used". */
export function bar(share, kind) {
  return h("span", { className: "bar" }, h("i", { className: kind, style: { width: `${100 * (share || 0)}%` } }));
}

export const shareBar = ({ share, sign }, largest) => bar(share / largest, sign < 0 ? "against" : "for");

export function signKey() {
  const entry = (side) =>
    h("span", { className: "key" }, h("i", { className: `band ${side}` }), term("for and against", side));
  return h("span", { className: "legend" }, entry("for"), entry("against"));
}
