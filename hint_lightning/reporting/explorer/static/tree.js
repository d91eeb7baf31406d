// The search box, and the hierarchy, coloured by readability in the snapshot that is shown.
import { colourBar, scoreStyle } from "./colours.js";
import { fill, h, note, shortened, watcher } from "./dom.js";
import { walkWithKeys } from "./focus.js";
import { nameLine, nameText } from "./names.js";
import { searchResults } from "./search.js";
import { term } from "./terms.js";
import { withTooltip } from "./tooltip.js";
import { count, fixed, headline } from "./words.js";

const MOST_NEURONS = 8;

export function treePanel(update) {
  const search = h("input", { type: "search", placeholder: "Search concepts or neurons", ariaLabel: "Search" });
  const [hits, top, key] = [h("div", { className: "hits" }), h("ul"), h("div", { className: "tree-key" })];
  const [changed, hitsChanged, keyChanged, conceptChanged] = [watcher(), watcher(), watcher(), watcher()];
  let [nodes, shown] = [[], null];

  const look = () => update({ search: search.value, foldedInSearch: new Set() });
  search.oninput = look;
  search.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") {
      search.value = "";
      look();
    } else if (event.key === "Enter") {
      // The drawing may lag behind what was typed.
      update(searchResults(shown.layer, { ...shown.state, search: search.value }, shown.frame.names).found.best);
    }
  });
  walkWithKeys(top, ".concept", ["ArrowUp", "ArrowDown"]);

  /** A search has folds of its own, so that the tree is as it was once the search ends. */
  function node({ concept, open, match, isBranch }, { state, found }) {
    const folds = found.isFiltered ? "foldedInSearch" : "folded";
    const fold = () => update({ [folds]: state[folds].symmetricDifference(new Set([concept.name])) });
    const folding = { className: "fold", tabIndex: -1, ariaExpanded: String(open), ariaLabel: `Fold ${concept.name}` };
    const handle = isBranch ? h("button", { ...folding, onclick: fold }) : h("span", { className: "leaf" });
    const [value, star] = [h("span", { className: "pill" }), h("span", { className: "star" })];
    const onclick = () => update({ concept: concept.name, neuron: null });
    const name = h(
      concept.is_model_labelled ? "em" : "span",
      { className: match ? "name" : "name note" },
      concept.name,
    );
    const own = { className: "concept", title: concept.name, dataset: { key: concept.name }, onclick };
    const button = h("button", own, value, name, star);
    button.addEventListener("keydown", (event) => {
      if (isBranch && !event.altKey && event.key === (open ? "ArrowLeft" : "ArrowRight")) fold();
    });
    const branch = h("ul");
    return { concept, value, star, button, branch, item: h("li", {}, h("div", {}, handle, button), branch) };
  }

  function build(scene) {
    nodes = scene.rows.map((row) => node(row, scene));
    fill(top);
    const branches = new Map(nodes.map(({ concept, branch }) => [concept, branch]));
    for (const { concept, item } of nodes) (branches.get(concept.parent) ?? top).append(item);
  }

  function neuronHits({ state, rows, found, frame }) {
    const [shown, more] = shortened(found.neurons, MOST_NEURONS, "neurons found", state, update);
    const hit = (neuron) => {
      const own = { className: "hit", dataset: { key: `neuron ${neuron}` }, onclick: () => update({ neuron }) };
      const button = h(
        "button",
        own,
        h("span", { className: "link" }, `neuron ${neuron}`),
        nameText(frame.names, neuron),
      );
      return withTooltip(button, () => [`neuron ${neuron}`, nameLine(frame.names, neuron)]);
    };
    if (!shown.length) return !rows.length && note("Nothing matches the search.");
    return [found.neurons.length > 1 && note(count(found.neurons.length, "neuron")), shown.map(hit), more];
  }

  function draw(scene) {
    const { state, frame, layer, palette, found } = (shown = scene);
    if (changed(scene.rows)) build(scene);
    if (hitsChanged(found, state.opened)) fill(hits, neuronHits(scene));
    const stop = nodes.find(({ concept }) => concept === scene.concept) ?? nodes[0];
    for (const { concept, value, star, button } of nodes) {
      const score = frame.scores?.[concept.column];
      value.textContent = fixed(headline(layer, score));
      Object.assign(value.style, scoreStyle(headline(layer, score), palette));
      star.textContent = headline(layer, score, "beats_controls") ? "★" : "";
      button.ariaCurrent = String(concept === scene.concept);
      button.tabIndex = concept === stop.concept ? 0 : -1;
    }
    if (keyChanged(layer, palette)) fill(key, treeKey(scene));
    if (conceptChanged(scene.concept.name)) stop?.button.scrollIntoView({ block: "nearest" });
  }

  const list = h("div", { className: "tree" }, hits, top);
  return { element: h("nav", { className: "hierarchy", ariaLabel: "Hierarchy" }, search, list, key), draw };
}

function treeKey({ layer, palette }) {
  const hasControls = layer.kind === "classes" || layer.kind === "segments";
  return [
    colourBar(palette.scores, h("span", {}, term(layer.measure), " 0.5"), "1"),
    hasControls && h("span", {}, h("span", { className: "star" }, "★"), " beats ", term("random groups")),
    layer.concepts.some((own) => own.is_model_labelled) &&
      h("span", {}, h("em", {}, "italic: "), term("model-labelled")),
  ];
}
