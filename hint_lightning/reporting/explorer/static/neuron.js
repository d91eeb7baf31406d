// Everything about the chosen neuron: its name, the patches that excite it, and its concepts.
import { fill, h, link, note, shortened, watcher } from "./dom.js";
import { partNotice, standIn } from "./messages.js";
import { crops } from "./pictures.js";
import { association, associationLines, relianceOf, shareBar, signKey } from "./shares.js";
import { term } from "./terms.js";
import { withTooltip } from "./tooltip.js";
import { fixed, known, percent } from "./words.js";

const MOST_CONCEPTS = 12;

export function neuronPanel(update) {
  const element = h("div", { className: "neuron-panel" });
  const changed = watcher();

  function draw(scene) {
    const { state, layer, frame, matrix, reliance, concept } = scene;
    if (!changed(state.neuron, state.opened, concept, frame, matrix, reliance, scene.patches, scene.snapshot)) return;
    const isMissing = !matrix.problem && !matrix.places.has(state.neuron);
    const absence = isMissing && `It is not among the ${matrix.neurons.length} neurons analysed in ${layer.name}.`;
    fill(
      element,
      h(
        "h2",
        {},
        h("span", {}, `Neuron ${state.neuron}`),
        link(`← ${concept.name}`, () => update({ neuron: null })),
      ),
      note(absence || `A channel of ${layer.name}`),
      partNotice(matrix, scene, "Shapley matrix"),
      !matrix.problem && !isMissing && [name(frame.names?.get(state.neuron)), patches(scene), concepts(scene, update)],
    );
  }

  return { element, draw };
}

function name(own) {
  if (!own) return null;
  const weighted = own.terms.map((word, i) => `${word} (${fixed(own.weights[i])})`).join(", ");
  const correlation = known(own.correlation) ? fixed(own.correlation) : "unknown, as the neuron never changes";
  return [
    h("p", { className: "answer" }, h("b", {}, own.text)),
    note("The ", term("name"), "'s ", term("held-out correlation"), ` is ${correlation}.`),
    weighted &&
      note(`${own.isClear ? "Its terms" : "The best guess, not to be trusted"}, with their weights: ${weighted}.`),
  ];
}

function patches(scene) {
  const { layer, pictures, patches: part, stamps, snapshot } = scene;
  const heading = h("h3", {}, term("crops", "Crops"), h("small", {}, "where it is most active"));
  if (!layer.has_crops) return [heading, note("This layer has no crops, as its positions do not lie on a picture.")];
  const found = crops(part, scene.state.neuron);
  const isOfLast = part !== pictures && !part.problem && part.snapshot !== snapshot;
  return [
    heading,
    isOfLast
      ? standIn(`A file holds every neuron's crops for the last snapshot only. Shown: ${stamps[part.snapshot].moment}.`)
      : partNotice(part, scene, "crops"),
    found.length
      ? h("div", { className: "patches" }, found)
      : !part.problem && note("That snapshot has no crops of it."),
  ];
}

function concepts(scene, update) {
  const { state, layer, frame, reliance } = scene;
  const all = layer.concepts.map((concept) => ({ concept, ...association(scene, concept, state.neuron) }));
  const ranked = all.filter(({ share }) => known(share)).sort((a, b) => b.share - a.share);
  const [shown, more] = shortened(ranked, MOST_CONCEPTS, "concepts of a neuron", state, update);
  const row = (item) => {
    const button = h(
      "button",
      { dataset: { key: item.concept.name }, onclick: () => update({ concept: item.concept.name, neuron: null }) },
      h("span", { className: "name" }, item.concept.name),
      shareBar(item, ranked[0].share),
      h("span", { className: "number" }, percent(item.share, 1)),
      h("span", { className: "number" }, reliance && fixed(relianceOf(scene, item.concept, state.neuron), 3)),
    );
    return withTooltip(button, () => associationLines(scene, item.concept, item));
  };
  return [
    h("h3", {}, "Its concepts", signKey()),
    reliance && partNotice(reliance, scene, "reliance"),
    h(
      "div",
      { className: "caption note" },
      h("span", {}, "share of the ", term("Shapley value")),
      reliance && term("reliance"),
    ),
    h("div", { className: "shares concepts" }, shown.map(row)),
    more,
    frame.unrelated?.includes(state.neuron) && note("It is ", term("multimodal"), "."),
  ];
}
