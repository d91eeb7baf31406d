// Everything about the chosen neuron: the patches that excite it, and its concepts.
import { fill, h, link, note } from "./dom.js";
import { partNotice } from "./messages.js";
import { crops } from "./pictures.js";
import { association, associationLines, shareBar, signKey } from "./shares.js";
import { known } from "./words.js";

const MOST_CONCEPTS = 12;

export function neuronPanel(update) {
  const element = h("div", { className: "neuron-panel" });

  function draw(scene) {
    const { state, layer, matrix, concept } = scene;
    const missing = !matrix.problem && !matrix.places.has(state.neuron);
    fill(
      element,
      h("h2", {}, h("span", {}, `Neuron ${state.neuron}`), link(`← ${concept.name}`, () => update({ neuron: null }))),
      note(missing ? `It is not among the ${matrix.neurons.length} neurons analysed in ${layer.name}.` : `A channel of ${layer.name}`),
      partNotice(matrix, scene, "Shapley matrix"),
      !matrix.problem && !missing && [patches(scene), concepts(scene, update)],
    );
  }

  return { element, draw };
}

function patches(scene) {
  const found = crops(scene.patches, scene.state.neuron, 128);
  return [
    h("h3", {}, "Crops", h("small", {}, "where it is most active")),
    partNotice(scene.patches, scene, "crops"),
    found.length ? h("div", { className: "patches" }, found) : !scene.patches.problem && note("This snapshot has no crops of it."),
  ];
}

function concepts(scene, update) {
  const { state, layer, frame } = scene;
  const all = layer.concepts.map((concept) => ({ concept, ...association(scene, concept, state.neuron) }));
  const strongest = all.filter(({ share }) => known(share)).sort((a, b) => b.share - a.share).slice(0, MOST_CONCEPTS);
  const row = (item) => {
    const onclick = () => update({ concept: item.concept.name, neuron: null });
    return h(
      "button",
      { title: associationLines(item.concept, item).filter(Boolean).join("\n"), onclick },
      h("span", { className: "name" }, item.concept.name),
      shareBar(item, strongest[0].share),
      h("span", { className: "number note" }, item.rank && `rank ${item.rank}`),
    );
  };
  return [
    h("h3", {}, "Its share of each concept's Shapley value", signKey()),
    h("div", { className: "shares concepts" }, strongest.map(row)),
    frame.unrelated?.includes(state.neuron) && note("It is multimodal: a top neuron, by Shapley value, of concepts in unrelated branches."),
  ];
}
