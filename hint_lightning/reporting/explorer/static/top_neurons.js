// The chosen concept's two lists of top neurons: those that it can be read from, and those that the network uses.
import { h, note } from "./dom.js";
import { standIn, whyNoReliance } from "./messages.js";
import { nameLine, nameText } from "./names.js";
import { crops } from "./pictures.js";
import { associationLines, bar, shareBar, signKey } from "./shares.js";
import { term } from "./terms.js";
import { withTooltip } from "./tooltip.js";
import { fixed, percent, significant } from "./words.js";

export function topByShapley(scene, update) {
  const { concept, frame, pictures, stamps } = scene;
  const top = frame.top[concept.column];
  const row = (item) => {
    const cells = [shareBar(item, top[0].share), percent(item.share, 1)];
    return withTooltip(neuronRow(scene, item.neuron, cells, update), () => associationLines(scene, concept, item));
  };
  const isOther = pictures.crops && pictures.snapshot !== frame.snapshot;
  return (
    top.length > 0 && [
      h("h3", {}, h("span", {}, "Top by ", term("Shapley value")), signKey()),
      isOther &&
        standIn(`The crops are of ${stamps[pictures.snapshot].moment}; this file has them for its top neurons only.`),
      h("div", { className: "shares neurons" }, top.map(row)),
    ]
  );
}

export function topByReliance(scene, update) {
  const { concept, frame } = scene;
  const top = frame.relied_on?.[concept.column];
  const row = ([neuron, value]) => {
    const lines = () => [
      `neuron ${neuron} · ${concept.name}`,
      nameLine(frame.names, neuron),
      `reliance ${significant(value)}`,
    ];
    return withTooltip(neuronRow(scene, neuron, [bar(value / top[0][1], "used"), fixed(value, 3)], update), lines);
  };
  const absence = top
    ? "No neuron was seen to be relied on for it."
    : `This snapshot has no reliance. ${whyNoReliance(scene.layer)}`;
  return [
    h("h3", {}, h("span", {}, "Top by ", term("reliance")), h("small", {}, "what the network uses")),
    top?.length ? h("div", { className: "shares relied-on" }, top.map(row)) : note(absence),
  ];
}

function neuronRow({ frame, pictures }, neuron, [ownBar, value], update) {
  return h(
    "button",
    { dataset: { key: `neuron ${neuron}` }, onclick: () => update({ neuron }) },
    h("span", { className: "name" }, String(neuron)),
    h("span", { className: "stacked" }, nameText(frame.names, neuron), ownBar),
    h("span", { className: "number" }, value),
    h("span", { className: "crops" }, crops(pictures, neuron)),
  );
}
