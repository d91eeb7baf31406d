// The hierarchy, coloured by readability in the snapshot that is shown.
import { colourBar, scoreStyle } from "./colours.js";
import { fill, h, link, note, watcher } from "./dom.js";
import { fixed, headline } from "./words.js";

export function treePanel(update) {
  const search = h("input", { type: "search", placeholder: "Search concepts or neurons", ariaLabel: "Search" });
  const [list, key] = [h("div", { className: "tree" }), h("div", { className: "tree-key" })];
  const changed = watcher();
  let [nodes, bestMatch, entered] = [[], {}, false];

  search.oninput = () => update({ search: search.value });
  // A listener, since an `onkeydown` handler that returns false cancels the key.
  search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    entered = true;
    update({});
  });

  function node({ concept, open, match }, folded) {
    const fold = () => update({ folded: folded.symmetricDifference(new Set([concept.name])) });
    const handle = concept.children.length
      ? h("button", { className: "fold", ariaExpanded: String(open), ariaLabel: `Fold ${concept.name}`, onclick: fold })
      : h("span", { className: "leaf" });
    const [value, star] = [h("span", { className: "pill" }), h("span", { className: "star", title: "Beats random groups" })];
    const onclick = () => update({ concept: concept.name, neuron: null });
    const name = h("span", { className: match ? "name" : "name note" }, concept.name);
    const button = h("button", { className: "concept", title: concept.name, onclick }, value, name, star);
    const branch = h("ul");
    return { concept, value, star, button, branch, item: h("li", {}, h("div", {}, handle, button), branch) };
  }

  function build({ rows, state }) {
    nodes = rows.map((row) => node(row, state.folded));
    const top = h("ul");
    const branches = new Map(nodes.map(({ concept, branch }) => [concept, branch]));
    for (const { concept, item } of nodes) (branches.get(concept.parent) ?? top).append(item);

    const digits = state.search.trim().match(/^(?:neuron\s*)?(\d+)$/i)?.[1];
    const matches = rows.filter(({ match }) => match).map(({ concept }) => concept.name);
    const concept = matches.find((name) => name.toLowerCase() === state.search.trim().toLowerCase()) ?? matches[0];
    bestMatch = digits ? { neuron: Number(digits) } : concept ? { concept, neuron: null } : {};
    const shortcut = digits && link(`Open neuron ${Number(digits)}`, () => update(bestMatch));
    fill(list, shortcut, top, !rows.length && !digits && note("No concept matches the search."));
  }

  function draw(scene) {
    const { frame, layer, palette } = scene;
    if (changed(scene.rows)) build(scene);
    // Enter waits for the drawing of all that was typed: until then, the best match is that of an earlier search.
    if (entered && scene.state.search === search.value) {
      entered = false;
      update(bestMatch);
    }
    for (const { concept, value, star, button } of nodes) {
      const score = frame.scores?.[concept.column];
      value.textContent = fixed(headline(layer, score));
      Object.assign(value.style, scoreStyle(headline(layer, score), palette));
      star.textContent = headline(layer, score, "beats_controls") ? "★" : "";
      button.ariaCurrent = String(concept === scene.concept);
    }
    const starKey = h("span", {}, h("span", { className: "star" }, "★"), " beats random groups of its size");
    fill(key, colourBar(palette.scores, `${layer.measure} 0.5`, "1"), starKey);
  }

  return { element: h("nav", { className: "hierarchy", ariaLabel: "Hierarchy" }, search, list, key), draw };
}
