// The page of a HINT run: the tree, one of four views, and the chosen concept or neuron.
import { compareView } from "./compare.js";
import { conceptPanel } from "./concept.js";
import { fill, h } from "./dom.js";
import { emergenceView } from "./emergence.js";
import { matrixView } from "./matrix.js";
import { neuronPanel } from "./neuron.js";
import { sankeyView } from "./sankey.js";
import { treePanel } from "./tree.js";

const VIEWS = {
  emergence: ["Emergence", emergenceView],
  matrix: ["Shapley matrix", matrixView],
  sankey: ["Sankey", sankeyView],
  compare: ["Compare", compareView],
};

export function hintPage(update) {
  const [tree, concept, neuron] = [treePanel, conceptPanel, neuronPanel].map((make) => make(update));
  const views = Object.entries(VIEWS).map(([view, [label, make]]) => ({
    name: view,
    tab: h("button", { role: "tab", onclick: () => update({ view }) }, label),
    ...make(update),
  }));
  const stage = h("div", { className: "stage", role: "tabpanel" });
  const details = h("aside", { className: "details", ariaLabel: "Details" });
  const tabs = h("div", { className: "tabs", role: "tablist" }, views.map(({ tab }) => tab));

  function show(piece, holder, scene) {
    if (holder.firstChild !== piece.element) fill(holder, piece.element);
    return piece.draw(scene);
  }

  function draw(scene) {
    const view = views.find(({ name }) => name === scene.state.view);
    for (const { name, tab } of views) tab.ariaSelected = String(name === view.name);
    const chosen = scene.state.neuron === null ? concept : neuron;
    return Promise.all([tree.draw(scene), show(view, stage, scene), show(chosen, details, scene)]);
  }

  return { element: h("div", { className: "hint" }, tree.element, h("main", {}, tabs, stage), details), draw };
}
