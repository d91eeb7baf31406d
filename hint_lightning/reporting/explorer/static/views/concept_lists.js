// The lists in the chosen concept's panel: where its probe goes wrong, and its top neurons.
import { h, note } from "../ui/dom.js";
import { standIn, whyNoReliance } from "../ui/messages.js";
import { associationLines, bar, nameLine, nameText, shareBar, signKey } from "../ui/neurons.js";
import { crops } from "../ui/pictures.js";
import { term, withTerms, withTooltip } from "../ui/tooltips.js";
import { fixed, percent, significant } from "../ui/words.js";

const LEAST_CONFUSION = 0.01;

export function confusedWith({ layer, concept, pictures }, update) {
  if (pictures.problem) return null;
  const all = pictures.confused?.[concept.column];
  const shown = (all ?? []).filter(([, share]) => share >= LEAST_CONFUSION);
  const row = ([column, share]) => {
    const { name } = layer.concepts[column];
    const button = h(
      "button",
      { dataset: { key: name }, onclick: () => update({ concept: name }) },
      h("span", { className: "name" }, name),
      bar(Math.min(1, 2 * share), "confused"),
      h("span", { className: "number" }, percent(share)),
    );
    const text = `In ${percent(share)} of the pairs, an image of ${name} scores above one of ${concept.name}.`;
    return withTooltip(button, () => [name, text, "Chance is 50%."]);
  };
  let absence = `No other concept reaches ${percent(LEAST_CONFUSION)}.`;
  if (!all) absence = "This snapshot was stored without readability.";
  else if (!all.length) absence = "No separate concept has enough images to tell.";
  return [
    h("h3", {}, term("confused with", "Confused with")),
    shown.length ? h("div", { className: "shares confusions" }, shown.map(row)) : note(absence),
  ];
}

export function mostWrong({ layer, concept, frame, pictures }) {
  if (pictures.problem || pictures.why_no_images) return null;
  const [missed, mistaken] = pictures.wrong?.[concept.column] ?? [[], []];
  const row = (title, images, sentence) => {
    const figure = ([place, label, share]) => {
      const name = layer.kind === "classes" ? (layer.classes[label] ?? "") : "";
      const picture = h("img", {
        loading: "lazy",
        src: pictures.wrong_images[place],
        alt: `${name} ${sentence(percent(share))}`,
      });
      const card = h("figure", { tabIndex: 0 }, picture, h("figcaption", {}, name));
      return withTooltip(card, () => [name || title, sentence(percent(share))]);
    };
    return images.length > 0 && [note(title), h("div", { className: "wrong" }, images.map(figure))];
  };
  let absence = "The probe ranks every pictured image rightly.";
  if (!pictures.wrong) absence = "This snapshot holds no pictures of them.";
  else if (frame.scores[concept.column].readability === null) absence = "This concept has no probe here.";
  return [
    h("h3", {}, term("most wrong", "Most wrong images")),
    row(
      "Missed: they hold it, and score lowest",
      missed,
      (share) => `It scores below ${share} of those without the concept.`,
    ),
    row(
      "Mistaken for it: they lack it, and score highest",
      mistaken,
      (share) => `It scores above ${share} of those with it.`,
    ),
    !missed.length && !mistaken.length && note(withTerms(absence)),
  ];
}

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
    : ["This snapshot has no reliance. ", whyNoReliance(scene.layer)];
  return [
    h("h3", {}, h("span", {}, "Top by ", term("reliance")), h("small", {}, "what the network uses")),
    top?.length ? h("div", { className: "shares relied-on" }, top.map(row)) : note(absence),
  ];
}

function neuronRow({ frame, pictures }, neuron, [valueBar, value], update) {
  return h(
    "button",
    { dataset: { key: `neuron ${neuron}` }, onclick: () => update({ neuron }) },
    h("span", { className: "name" }, String(neuron)),
    h("span", { className: "stacked" }, nameText(frame.names, neuron), valueBar),
    h("span", { className: "number" }, value),
    h("span", { className: "crops" }, crops(pictures, neuron)),
  );
}
