// The paper's Sankey diagram: concepts on the left, their top neurons on the right.
import { faded, seriesColour } from "./colours.js";
import { fill, h, menu, note, watcher } from "./dom.js";
import { plain, plot } from "./plot.js";
import { associationLines } from "./shares.js";
import { count } from "./words.js";

const MOST_LINKS = 60;
const [NODE_HEIGHT, PAD] = [21, 9];

export function sankeyView(update) {
  const choice = menu("Neurons per concept", (linkCount) => update({ linkCount }));
  const chart = plot({ afresh: true });
  const caption = h("div");
  const changed = watcher();

  function draw(scene) {
    const { state, frame, rows, palette, concept } = scene;
    choice.set(["1", "3", "5", "10"].map((n) => [n, n]), state.linkCount);
    const concepts = shownConcepts(scene);
    const links = concepts.flatMap((source) => {
      const top = frame.top[source.column].slice(0, Number(state.linkCount));
      return top.filter(({ share }) => share > 0).map((link) => ({ ...link, source }));
    });
    chart.element.hidden = !links.length;
    fill(caption, note(links.length ? captionText(concepts, rows) : "No concept that is shown has neurons here."));
    const inputs = [frame, rows, palette, concept, state.neuron, state.linkCount, chart.element.clientWidth];
    if (!changed(...inputs) || !links.length) return null;

    const { trace, nodes, height } = diagram(scene, concepts, links);
    const linked = (neuron) => links.filter((link) => link.neuron === neuron).map(({ source }) => source.name);
    const nodeLines = ({ concept: name, neuron }) =>
      neuron === null ? [name] : [`neuron ${neuron}`, `in ${count(linked(neuron).length, "concept")}`, linked(neuron).join(", ")];
    const isNode = (point) => "sourceLinks" in point;
    return chart.draw([trace], { height, margin: { l: 2, r: 2, t: 8, b: 8 } }, palette, {
      hover: (point) => {
        const link = links[point.pointNumber];
        return isNode(point) ? nodeLines(nodes[point.pointNumber]) : associationLines(link.source, link);
      },
      click: (point) => {
        const link = links[point.pointNumber];
        update(isNode(point) ? nodes[point.pointNumber] : { concept: link.source.name, neuron: link.neuron });
      },
    });
  }

  return { element: h("div", { className: "sankey-view" }, h("div", { className: "controls" }, choice.element), caption, chart.element), draw };
}

/** Where there is no room for all, keep the chosen concept and the broadest ones. */
function shownConcepts({ state, frame, rows, concept }) {
  const all = rows.map((row) => row.concept).filter(({ column }) => frame.top?.[column][0]?.share > 0);
  const breadth = (item) => (item === concept ? Infinity : item.labels.length);
  const kept = all.toSorted((a, b) => breadth(b) - breadth(a)).slice(0, MOST_LINKS / Math.max(2, Number(state.linkCount)));
  return all.filter((item) => kept.includes(item));
}

function captionText(concepts, rows) {
  const cut = ` ${concepts.length} of ${rows.length} concepts are shown, the broadest first; fold the tree or search to see others.`;
  const text = "The top neurons by Shapley value. A band is as wide as the neuron's share of the concept, and grey if the neuron speaks against it.";
  return concepts.length < rows.length ? text + cut : text;
}

function diagram({ state, palette, concept }, concepts, links) {
  const linksOf = Map.groupBy(links, (link) => link.neuron);
  const level = (neuron) => sum(linksOf.get(neuron).map((link) => concepts.indexOf(link.source))) / linksOf.get(neuron).length;
  const neurons = [...linksOf.keys()].sort((a, b) => level(a) - level(b));
  const sides = [concepts.map((item) => links.filter(({ source }) => source === item)), neurons.map((n) => linksOf.get(n))];
  const rows = Math.max(concepts.length, neurons.length);
  const height = Math.max(360, rows * NODE_HEIGHT);
  const lit = (link) => (state.neuron === null ? link.source === concept : link.neuron === state.neuron);
  const colour = (item) => seriesColour(palette, concepts.indexOf(item));
  const trace = {
    type: "sankey",
    arrangement: "fixed",
    textfont: { color: palette.ink, size: 12, shadow: "none" },
    node: {
      label: [...concepts.map(({ name }) => plain(name)), ...neurons.map((neuron) => `neuron ${neuron}`)],
      color: [...concepts.map(colour), ...neurons.map((neuron) => (neuron === state.neuron ? palette.ink : palette.muted))],
      x: sides.flatMap((side, right) => side.map(() => (right ? 0.99 : 0.01))),
      y: sides.flatMap((side) => centres(side, 1 - ((rows - 1) * PAD) / height)),
      pad: PAD,
      thickness: 12,
      line: { width: 0 },
      hoverinfo: "none",
    },
    link: {
      source: links.map(({ source }) => concepts.indexOf(source)),
      target: links.map(({ neuron }) => concepts.length + neurons.indexOf(neuron)),
      value: links.map(({ share }) => share),
      color: links.map((link) => faded(link.sign < 0 ? palette.muted : colour(link.source), lit(link) ? 0.65 : 0.22)),
      hoverinfo: "none",
    },
  };
  const nodes = [...concepts.map(({ name }) => ({ concept: name, neuron: null })), ...neurons.map((neuron) => ({ neuron }))];
  return { trace, nodes, height: height + 16 };
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Spread one side's nodes, which together fill the share `filled` of the height, evenly from top to bottom. */
function centres(side, filled) {
  const sizes = side.map((links) => sum(links.map(({ share }) => share)));
  const [scale, gap] = [filled / sum(sizes), (1 - filled) / Math.max(1, side.length - 1)];
  return sizes.map((size, i) => (sum(sizes.slice(0, i)) + size / 2) * scale + i * gap);
}
