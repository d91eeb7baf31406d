// A neuron's name, and its part in one concept. `names` maps channels to names, and is empty if they are off.

import { h } from "./dom.js";
import { term } from "./tooltips.js";
import { fixed, isKnown, percent, significant } from "./words.js";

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
  const top = isOfFrame && frame.relied_on?.[column].find(([other]) => other === neuron);
  if (top) return top[1];
  return reliance?.values?.[column][reliance.places.get(neuron)] ?? NaN;
}

export function associationLines(scene, concept, { neuron, share, sign, value, error, rank, rough }) {
  const head = [`neuron ${neuron} · ${concept.name}`, nameLine(scene.frame.names, neuron)];
  if (!isKnown(share)) return [...head, "This concept has no Shapley values here."];
  let valueText = significant(value);
  if (isKnown(error)) valueText += ` ± ${significant(error, 2)} from sampling subsets`;
  if (rough) valueText = `≈ ${significant(value, 2)}`;
  const rankText = rank ? `, rank ${rank}` : "";
  const reliance = relianceOf(scene, concept, neuron);
  return [
    ...head,
    `Shapley value ${valueText}`,
    `${percent(share, 1)} of the concept's total${rankText}`,
    sign !== 0 && `speaks ${sign > 0 ? "for" : "against"} the concept`,
    isKnown(reliance) && `reliance ${significant(reliance, 2)}`,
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

/** The number, followed by the name if that is clear. */
export function neuronLabel(names, neuron) {
  return names?.get(neuron)?.isClear ? `${neuron} ${names.get(neuron).text}` : String(neuron);
}

export function nameText(names, neuron) {
  const name = names?.get(neuron);
  return name && h("span", { className: name.isClear ? "neuron-name" : "neuron-name note" }, name.text);
}

/** For a tooltip. */
export function nameLine(names, neuron) {
  const name = names?.get(neuron);
  if (!name) return null;
  if (!isKnown(name.correlation)) return name.text;
  const guess = name.isClear ? `“${name.text}”` : "no clear name: the best guess";
  return `${guess} predicts its activation on held-out images with a correlation of ${fixed(name.correlation)}`;
}
