// The page of a HINT run: the tree, one of the views, and the chosen concept or neuron.

import { VIEWS } from "../state/scene.js";
import { changeDetector, fill, h, walkWithKeys } from "../ui/dom.js";
import { treePanel } from "../ui/tree.js";
import { circuitView } from "./circuit.js";
import { compareView } from "./compare.js";
import { conceptPanel } from "./concept.js";
import { emergenceView } from "./emergence.js";
import { findingsView } from "./findings.js";
import { matrixView } from "./matrix.js";
import { neuronPanel } from "./neuron.js";
import { relianceView } from "./reliance.js";
import { sankeyView } from "./sankey.js";

const VIEW_MAKERS = {
  findings: findingsView,
  emergence: emergenceView,
  matrix: matrixView,
  sankey: sankeyView,
  reliance: relianceView,
  circuit: circuitView,
  compare: compareView,
};

export function hintPage(update) {
  const tree = treePanel(update);
  const concept = conceptPanel(update);
  const neuron = neuronPanel(update);
  const stage = scrollingPanel(h("div", { className: "stage", role: "tabpanel" }));
  const details = scrollingPanel(h("aside", { className: "details", ariaLabel: "Details" }));
  const views = new Map();
  const tabs = new Map();
  for (const [view, label] of Object.entries(VIEWS)) {
    views.set(view, VIEW_MAKERS[view](update));
    tabs.set(view, h("button", { role: "tab", onclick: () => update({ view }) }, label));
  }
  const tabList = h("div", { className: "tabs", role: "tablist" }, [...tabs.values()]);
  walkWithKeys(tabList, "button", ["ArrowLeft", "ArrowRight"], (tab) => tab.click());
  const runChanged = changeDetector();

  function draw(scene) {
    for (const [view, tab] of tabs) {
      tab.ariaSelected = String(view === scene.view);
      tab.tabIndex = view === scene.view ? 0 : -1;
    }
    if (runChanged(scene.run.key)) stage.backToTop();
    tree.draw(scene);
    stage.show(views.get(scene.view), scene);
    details.show(scene.state.neuron === null ? concept : neuron, scene);
  }

  const main = h("main", {}, tabList, stage.element);
  return { element: h("div", { className: "hint" }, tree.element, main, details.element), draw };
}

/** A panel that shows one piece at a time, each as far down as the user left it, even if it was shorter meanwhile. */
function scrollingPanel(element) {
  const positions = new Map();
  let lastPiece = null;
  let lastPosition = 0;

  function show(piece, scene) {
    const hasScrolled = element.scrollTop !== lastPosition;
    if (hasScrolled) positions.set(lastPiece, element.scrollTop);
    if (piece !== lastPiece) fill(element, piece.element);
    piece.draw(scene);
    const position = positions.get(piece) ?? 0;
    if (position > 0 || lastPosition > 0 || hasScrolled) {
      element.scrollTop = position;
      lastPosition = element.scrollTop;
    }
    lastPiece = piece;
  }

  function backToTop() {
    positions.clear();
    element.scrollTop = 0;
    lastPosition = 0;
  }

  return { element, show, backToTop };
}
