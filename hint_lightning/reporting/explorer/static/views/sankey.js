// The paper's Sankey diagram: concepts on the left, their top neurons on the right.

import { band, bandBox, chartArea } from "../charts/area.js";
import { faded, seriesColour } from "../charts/colours.js";
import { MENU_ENTRIES } from "../state/address.js";
import { changeDetector, fill, h, menu, note, placed, svg } from "../ui/dom.js";
import { associationLines, nameLine, neuronLabel } from "../ui/neurons.js";
import { term } from "../ui/tooltips.js";
import { count, mean, sum } from "../ui/words.js";

const MOST_LINKS = 60;
const ROW = 15;
const THICKEST = 14;
const BAR = 8;
const LABEL = 130;

export function sankeyView(update) {
  const choice = menu("Neurons per concept", (linkCount) => update({ linkCount }));
  const picture = svg("svg", { width: "100%" });
  const labels = h("div");
  const caption = h("div");
  const area = chartArea("Concepts and their top neurons", picture, labels);
  const changed = changeDetector();

  function draw(scene) {
    const { state, rows, palette, concept } = scene;
    choice.set(MENU_ENTRIES.linkCount, state.linkCount);
    const concepts = shownConcepts(scene);
    area.element.hidden = !concepts.length;
    const width = area.element.clientWidth;
    if (!changed(scene.frame, rows, palette, concept, state.neuron, state.linkCount, width)) return;
    fill(caption, concepts.length ? captionOf(concepts, rows) : note("No concept that is shown has neurons here."));
    if (!concepts.length) return;

    const { height, nodes, links } = layOut(scene, concepts, width);
    const colour = (source) => seriesColour(palette, concepts.indexOf(source));
    const isLit = (link) => (state.neuron === null ? link.source === concept : link.neuron === state.neuron);
    const shade = (link) => faded(link.sign < 0 ? palette.muted : colour(link.source), isLit(link) ? 0.75 : 0.25);
    const bar = ({ bar: [x, y, across, down], source }, item) => {
      const paint = source ? colour(source) : palette.muted;
      return svg("rect", { x, y, width: across, height: down, fill: paint, "data-item": item });
    };
    const label = ({ box, source, neuron }, item) => {
      const isChosen = source ? source === concept : neuron === state.neuron;
      const className = `sankey-node ${source ? "left" : ""} ${isChosen ? "chosen" : ""}`;
      const text = source?.name ?? `neuron ${neuronLabel(scene.frame.names, neuron)}`;
      return h("div", { className, style: placed(box), dataset: { item } }, text);
    };
    picture.setAttribute("height", height);
    const bands = links.map((link, i) => band(link.from, link.to, link.thickness, shade(link), nodes.length + i));
    fill(picture, bands, nodes.map(bar));
    fill(labels, nodes.map(label));
    const items = [...nodes, ...links];
    area.startAt(concepts.indexOf(concept));
    area.offer({
      count: items.length,
      box: (item) => items[item].box ?? bandBox(items[item].from, items[item].to),
      lines: (item) => linesOf(scene, items[item]),
      pick(item) {
        const { source = concept, neuron = null } = items[item];
        update({ concept: source.name, neuron });
      },
    });
  }

  const controls = h("div", { className: "controls" }, choice.element);
  return { element: h("div", { className: "sankey-view" }, controls, caption, area.element), draw };
}

function linesOf(scene, item) {
  if (!item.links) return associationLines(scene, item.source, item);
  const { source, neuron, links } = item;
  if (source) return [source.name, ...links.map((link) => `neuron ${neuronLabel(scene.frame.names, link.neuron)}`)];
  const concepts = `in ${count(links.length, "concept")}: ${links.map((link) => link.source.name).join(", ")}`;
  return [`neuron ${neuron}`, nameLine(scene.frame.names, neuron), concepts];
}

/** Where there is no room for all, keep the chosen concept and the broadest ones. */
function shownConcepts({ state, frame, rows, concept }) {
  const all = rows.map((row) => row.concept).filter(({ column }) => frame.top?.[column][0]?.share > 0);
  const breadth = (item) => (item === concept ? Infinity : item.labels.length);
  const most = MOST_LINKS / Math.max(2, Number(state.linkCount));
  const kept = all.toSorted((a, b) => breadth(b) - breadth(a)).slice(0, most);
  return all.filter((item) => kept.includes(item));
}

function captionOf(concepts, rows) {
  const cut = ` These are the ${concepts.length} broadest of ${rows.length} concepts; fold or search to see others.`;
  const text = ". A band is as wide as the neuron's share of the concept, and grey if the neuron speaks against it.";
  return note("The top neurons by ", term("Shapley value"), text, concepts.length < rows.length && cut);
}

/** Give each node the boxes of its `bar` and its label, and each link its two ends. */
function layOut({ state, frame }, concepts, width) {
  const links = [];
  for (const source of concepts) {
    const top = frame.top[source.column].slice(0, Number(state.linkCount));
    for (const link of top.filter(({ share }) => share > 0)) links.push({ ...link, source });
  }
  const largest = Math.max(...links.map(({ share }) => share));
  for (const link of links) link.thickness = (THICKEST * link.share) / largest;

  // A neuron stands level with its concepts, and each concept's bands leave in the neurons' order, so that few cross.
  const level = (node) => mean(node.links.map((link) => concepts.indexOf(link.source)));
  const byNeuron = Map.groupBy(links, (link) => link.neuron);
  const right = [...byNeuron].map(([neuron, group]) => ({ neuron, links: group }));
  right.sort((a, b) => level(a) - level(b));
  const ordered = right.flatMap((node) => node.links);
  const left = concepts.map((source) => ({ source, links: ordered.filter((link) => link.source === source) }));

  const height = Math.max(320, sum(left.map(roomOf)), sum(right.map(roomOf)));
  const labelWidth = frame.names.size ? Math.min(260, 0.38 * width) : 88;
  const edge = width - labelWidth;
  stack(left, height, { barLeft: LABEL, labelLeft: 0, labelWidth: LABEL, end: "from", endLeft: LABEL + BAR });
  stack(right, height, { barLeft: edge - BAR, labelLeft: edge, labelWidth, end: "to", endLeft: edge - BAR });
  return { height, nodes: [...left, ...right], links };
}

const thicknessOf = (node) => sum(node.links.map((link) => link.thickness));
const roomOf = (node) => Math.max(ROW, thicknessOf(node) + 4);

/** Spread one side's nodes over the height, and set that `end` of their links. */
function stack(nodes, height, { barLeft, labelLeft, labelWidth, end, endLeft }) {
  const spare = (height - sum(nodes.map(roomOf))) / nodes.length;
  let y = 0;
  for (const node of nodes) {
    const middle = y + (roomOf(node) + spare) / 2;
    let top = middle - thicknessOf(node) / 2;
    node.bar = [barLeft, top, BAR, Math.max(1, thicknessOf(node))];
    node.box = [labelLeft, middle - ROW / 2, labelWidth, ROW];
    for (const link of node.links) {
      link[end] = [endLeft, top + link.thickness / 2];
      top += link.thickness;
    }
    y += roomOf(node) + spare;
  }
}
