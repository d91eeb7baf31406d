// A neuron's name, wherever the page shows a neuron. `names` maps channels to names, and is empty if they are off.
import { h } from "./dom.js";
import { unpackText } from "./unpack.js";
import { fixed, known } from "./words.js";

/** Python writes an unknown correlation as NaN, which JSON lacks. */
export async function readNames(packed) {
  const rows = JSON.parse((await unpackText(packed)).replaceAll("], NaN, ", "], null, "));
  const entry = ([neuron, terms, weights, correlation, isClear]) => {
    const text = isClear ? terms.join(" + ") : "no clear name";
    return [neuron, { terms, weights, correlation, isClear, text }];
  };
  return new Map(rows.map(entry));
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
  if (!known(name.correlation)) return name.text;
  const guess = name.isClear ? `“${name.text}”` : "no clear name: the best guess";
  return `${guess} predicts its activation on held-out images with a correlation of ${fixed(name.correlation)}`;
}
