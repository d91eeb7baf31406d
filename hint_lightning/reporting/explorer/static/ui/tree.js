// The search box, and the hierarchy, coloured by readability in the snapshot that is shown.

import { colourBar, scoreStyle } from "../charts/colours.js";
import { searchResults } from "../state/search.js";
import { changeDetector, fill, h, note, shortened, walkWithKeys } from "./dom.js";
import { controlsVerdict, VERDICTS } from "./glossary.js";
import { nameLine, nameText } from "./neurons.js";
import { defined, term, withTooltip } from "./tooltips.js";
import { count, fixed, headline } from "./words.js";

const MOST_NEURONS = 8;
const BEATEN_MARK = "★";
const NOT_BEATEN_MARK = "×";

export function treePanel(update) {
  const search = h("input", { type: "search", placeholder: "Search concepts or neurons", ariaLabel: "Search" });
  const hits = h("div", { className: "hits" });
  const roots = h("ul");
  const key = h("div", { className: "tree-key" });
  const rowsChanged = changeDetector();
  const hitsChanged = changeDetector();
  const keyChanged = changeDetector();
  const conceptChanged = changeDetector();
  let nodes = [];
  let shown = null;

  const applySearch = () => update({ search: search.value, foldedInSearch: new Set(), isSameStep: true });
  search.addEventListener("input", applySearch);
  search.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") {
      search.value = "";
      applySearch();
    } else if (event.key === "Enter") {
      // The drawing may lag behind what was typed.
      const { found } = searchResults(shown.layer, { ...shown.state, search: search.value }, shown.frame.names);
      update(found.best);
    }
  });
  walkWithKeys(roots, ".concept", ["ArrowUp", "ArrowDown"]);

  function build(scene) {
    nodes = scene.rows.map((row) => treeNode(row, scene, update));
    fill(roots);
    const branches = new Map(nodes.map(({ concept, branch }) => [concept, branch]));
    for (const { concept, item } of nodes) {
      const list = branches.get(concept.parent) ?? roots;
      list.append(item);
    }
  }

  function draw(scene) {
    shown = scene;
    const { state, frame, layer, palette, found } = scene;
    if (!scene.superseded && search.value !== state.search) search.value = state.search;
    if (rowsChanged(scene.rows)) build(scene);
    if (hitsChanged(found, state.opened)) fill(hits, neuronHits(scene, update));
    const tabStop = nodes.find(({ concept }) => concept === scene.concept) ?? nodes[0];
    for (const { concept, pill, mark, button } of nodes) {
      const score = frame.scores?.[concept.column];
      pill.textContent = fixed(headline(layer, score));
      Object.assign(pill.style, scoreStyle(headline(layer, score), palette));
      showControls(mark, controlsVerdict(layer, score));
      button.ariaCurrent = String(concept === scene.concept);
      button.tabIndex = concept === tabStop.concept ? 0 : -1;
    }
    if (keyChanged(layer, palette)) fill(key, treeKey(scene));
    if (conceptChanged(scene.concept.name)) tabStop?.button.scrollIntoView({ block: "nearest" });
  }

  const list = h("div", { className: "tree" }, hits, roots);
  return { element: h("nav", { className: "hierarchy", ariaLabel: "Hierarchy" }, search, list, key), draw };
}

function treeNode({ concept, isOpen, isMatch, isBranch, why }, { state, found }, update) {
  // A search has folds of its own, so that the tree is as it was once the search ends.
  const folds = found.isFiltered ? "foldedInSearch" : "folded";
  const fold = () => update({ [folds]: state[folds].symmetricDifference(new Set([concept.name])) });
  let handle = h("span", { className: "leaf" });
  if (isBranch) {
    const ariaLabel = `Fold ${concept.name}`;
    handle = h("button", { className: "fold", tabIndex: -1, ariaExpanded: String(isOpen), ariaLabel, onclick: fold });
  }

  const pill = h("span", { className: "pill" });
  const name = h(concept.is_model_labelled ? "em" : "span", { className: "name" }, concept.name);
  name.classList.toggle("note", !isMatch);
  const mark = h("span");
  const enterKey = found.best.concept === concept.name && h("kbd", { title: "Enter opens this" }, "Enter");
  const onclick = () => update({ concept: concept.name, neuron: null });
  const properties = { className: "concept", title: concept.name, dataset: { key: concept.name }, onclick };
  const button = h("button", properties, pill, name, mark, enterKey);
  button.addEventListener("keydown", (event) => {
    const foldingKey = isOpen ? "ArrowLeft" : "ArrowRight";
    if (isBranch && !event.altKey && event.key === foldingKey) fold();
  });

  const reason = why && h("small", { className: "why", title: why }, why);
  const branch = h("ul");
  const item = h("li", {}, h("div", {}, handle, button), reason, branch);
  return { concept, pill, mark, button, branch, item };
}

function showControls(mark, word) {
  const isBeaten = word === "beaten";
  mark.className = isBeaten ? "star" : "note";
  mark.title = `random groups: ${word}`;
  if (word === "not tested") mark.textContent = "";
  else mark.textContent = isBeaten ? BEATEN_MARK : NOT_BEATEN_MARK;
}

function neuronHits({ state, rows, found, frame }, update) {
  if (!found.neurons.length) return !rows.length && note("Nothing matches the search.");

  function hit(neuron) {
    const label = `neuron ${neuron}`;
    const properties = { className: "hit", dataset: { key: label }, onclick: () => update({ neuron }) };
    const button = h("button", properties, h("span", { className: "link" }, label), nameText(frame.names, neuron));
    return withTooltip(button, () => [label, nameLine(frame.names, neuron)]);
  }

  const [neurons, more] = shortened(found.neurons, MOST_NEURONS, "neurons found", state, update);
  return [found.neurons.length > 1 && note(count(found.neurons.length, "neuron")), neurons.map(hit), more];
}

function treeKey({ layer, palette }) {
  const lines = [colourBar(palette.scores, h("span", {}, term(layer.measure), " 0.5"), "1")];
  if (layer.kind === "classes" || layer.kind === "segments") {
    lines.push(
      h("span", {}, h("span", { className: "star" }, BEATEN_MARK), " beats ", term("random groups")),
      h("span", {}, `${NOT_BEATEN_MARK} does not; no mark: `, defined("not tested", VERDICTS.controls["not tested"])),
    );
  }
  if (layer.concepts.some((concept) => concept.is_model_labelled)) {
    lines.push(h("span", {}, h("em", {}, "italic: "), term("model-labelled")));
  }
  return lines;
}
