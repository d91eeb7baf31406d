// Everything about the chosen neuron: its name, the patches that excite it, and its concepts.
import { changeDetector, fill, h, link, note, shortened } from "../ui/dom.js";
import { partNotice, standIn } from "../ui/messages.js";
import { association, associationLines, relianceOf, shareBar, signKey } from "../ui/neurons.js";
import { crops } from "../ui/pictures.js";
import { term, withTooltip } from "../ui/tooltips.js";
import { fixed, isKnown, percent } from "../ui/words.js";

const MOST_CONCEPTS = 12;

export function neuronPanel(update) {
  const element = h("div", { className: "neuron-panel" });
  const changed = changeDetector();

  function draw(scene) {
    const { state, layer, frame, matrix, reliance, concept } = scene;
    if (!changed(state.neuron, state.opened, concept, frame, matrix, reliance, scene.patches, scene.snapshot)) return;
    const back = link(`← ${concept.name}`, () => update({ neuron: null }));
    const isMissing = !matrix.problem && !matrix.places.has(state.neuron);
    const absence = isMissing && `It is not among the ${matrix.neurons.length} neurons analysed in ${layer.name}.`;
    fill(
      element,
      h("h2", {}, h("span", {}, `Neuron ${state.neuron}`), back),
      note(absence || `A channel of ${layer.name}`),
      partNotice(matrix, scene, "Shapley matrix"),
      !matrix.problem &&
        !isMissing && [naming(frame.names?.get(state.neuron)), patches(scene), concepts(scene, update)],
    );
  }

  return { element, draw };
}

function naming(name) {
  if (!name) return null;
  const weighted = name.terms.map((word, index) => `${word} (${fixed(name.weights[index])})`).join(", ");
  const subject = name.isClear ? "Its terms" : "The best guess, not to be trusted";
  const correlation = isKnown(name.correlation) ? fixed(name.correlation) : "unknown, as the neuron never changes";
  return [
    h("p", { className: "answer" }, h("b", {}, name.text)),
    note("The ", term("name"), "'s ", term("held-out correlation"), ` is ${correlation}.`),
    weighted && note(`${subject}, with their weights: ${weighted}.`),
  ];
}

function patches(scene) {
  const { layer, pictures, patches: part, stamps, snapshot } = scene;
  const heading = h("h3", {}, term("crops", "Crops"), h("small", {}, "where it is most active"));
  if (pictures.why_no_images) return [heading, note(pictures.why_no_images)];
  if (!layer.has_crops && !pictures.crops) {
    return [heading, note("This layer has no crops, as its positions do not lie on a picture.")];
  }
  const found = crops(part, scene.state.neuron);
  let notice = partNotice(part, scene, "crops");
  if (part !== pictures && !part.problem && part.snapshot !== snapshot) {
    const shown = stamps[part.snapshot].moment;
    notice = standIn(`A file holds every neuron's crops for the last snapshot only. Shown: ${shown}.`);
  }
  if (part.problem) return [heading, notice];
  if (!found.length) return [heading, notice, note("That snapshot has no crops of it.")];
  return [heading, notice, h("div", { className: "patches" }, found)];
}

function concepts(scene, update) {
  const { state, layer, frame, reliance } = scene;
  const all = layer.concepts.map((concept) => ({ concept, ...association(scene, concept, state.neuron) }));
  const ranked = all.filter(({ share }) => isKnown(share)).sort((a, b) => b.share - a.share);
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
