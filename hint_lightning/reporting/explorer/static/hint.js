// The page of a HINT run: the tree, one of the views, and the chosen concept or neuron.
import { circuitView } from "./circuit.js";
import { compareView } from "./compare.js";
import { conceptPanel } from "./concept.js";
import { h, hold } from "./dom.js";
import { emergenceView } from "./emergence.js";
import { findingsView } from "./findings.js";
import { walkWithKeys } from "./focus.js";
import { matrixView } from "./matrix.js";
import { neuronPanel } from "./neuron.js";
import { relianceView } from "./reliance.js";
import { sankeyView } from "./sankey.js";
import { VIEWS } from "./scene.js";
import { treePanel } from "./tree.js";

const MAKERS = {
  findings: findingsView,
  emergence: emergenceView,
  matrix: matrixView,
  sankey: sankeyView,
  reliance: relianceView,
  circuit: circuitView,
  compare: compareView,
};

export function hintPage(update) {
  const [tree, concept, neuron] = [treePanel, conceptPanel, neuronPanel].map((make) => make(update));
  const views = Object.entries(VIEWS).map(([view, label]) => ({
    name: view,
    tab: h("button", { role: "tab", onclick: () => update({ view }) }, label),
    ...MAKERS[view](update),
  }));
  const stage = h("div", { className: "stage", role: "tabpanel" });
  const details = h("aside", { className: "details", ariaLabel: "Details" });
  const tabs = h(
    "div",
    { className: "tabs", role: "tablist" },
    views.map(({ tab }) => tab),
  );
  walkWithKeys(tabs, "button", ["ArrowLeft", "ArrowRight"], (tab) => tab.click());

  function show(piece, holder, scene) {
    hold(holder, piece.element);
    piece.draw(scene);
  }

  function draw(scene) {
    for (const { name, tab } of views) {
      tab.ariaSelected = String(name === scene.view);
      tab.tabIndex = name === scene.view ? 0 : -1;
    }
    tree.draw(scene);
    show(
      views.find(({ name }) => name === scene.view),
      stage,
      scene,
    );
    show(scene.state.neuron === null ? concept : neuron, details, scene);
  }

  return { element: h("div", { className: "hint" }, tree.element, h("main", {}, tabs, stage), details), draw };
}
