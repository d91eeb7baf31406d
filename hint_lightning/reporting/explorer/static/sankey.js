// The paper's Sankey diagram: concepts on the left, their top neurons on the right.
import { band, bandBox } from "./bands.js";
import { faded, seriesColour } from "./colours.js";
import { fill, h, menu, note, placed, svg, watcher } from "./dom.js";
import { nameLine, neuronLabel } from "./names.js";
import { chartFrame } from "./pointing.js";
import { associationLines } from "./shares.js";
import { term } from "./terms.js";
import { count, mean, sum } from "./words.js";

const MOST_LINKS = 60;
const [ROW, THICKEST, BAR, LABEL] = [15, 14, 8, 130];

export function sankeyView(update) {
  const choice = menu("Neurons per concept", (linkCount) => update({ linkCount }));
  const [picture, labels, caption] = [svg("svg", { width: "100%" }), h("div"), h("div")];
  const frame = chartFrame("Concepts and their top neurons", picture, labels);
  const changed = watcher();

  function draw(scene) {
    const { state, rows, palette, concept } = scene;
    choice.set(
      ["1", "3", "5", "10"].map((n) => [n, n]),
      state.linkCount,
    );
    const concepts = shownConcepts(scene);
    frame.element.hidden = !concepts.length;
    const width = frame.element.clientWidth;
    if (!changed(scene.frame, rows, palette, concept, state.neuron, state.linkCount, width)) return;
    fill(caption, concepts.length ? captionOf(concepts, rows) : note("No concept that is shown has neurons here."));
    if (!concepts.length) return;

    const { height, nodes, links } = layOut(scene, concepts, width);
    const colour = (own) => seriesColour(palette, concepts.indexOf(own));
    const isLit = (link) => (state.neuron === null ? link.source === concept : link.neuron === state.neuron);
    const shade = (link) => faded(link.sign < 0 ? palette.muted : colour(link.source), isLit(link) ? 0.75 : 0.25);
    const bar = ({ bar: [x, y, across, down], source }, item) => {
      const own = source ? colour(source) : palette.muted;
      return svg("rect", { x, y, width: across, height: down, fill: own, "data-item": item });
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
    frame.startAt(concepts.indexOf(concept));
    frame.offer({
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
  return { element: h("div", { className: "sankey-view" }, controls, caption, frame.element), draw };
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
  const linksOf = (source) =>
    frame.top[source.column].slice(0, Number(state.linkCount)).filter(({ share }) => share > 0);
  const links = concepts.flatMap((source) => linksOf(source).map((link) => ({ ...link, source })));
  const largest = Math.max(...links.map(({ share }) => share));
  for (const link of links) link.thickness = (THICKEST * link.share) / largest;
  const level = (node) => mean(node.links.map((link) => concepts.indexOf(link.source)));
  const right = [...Map.groupBy(links, (link) => link.neuron)].map(([neuron, own]) => ({ neuron, links: own }));
  right.sort((a, b) => level(a) - level(b));
  const left = concepts.map((source) => ({
    source,
    links: right.flatMap((node) => node.links.filter((l) => l.source === source)),
  }));

  const thickness = (node) => sum(node.links.map((link) => link.thickness));
  const room = (node) => Math.max(ROW, thickness(node) + 4);
  const height = Math.max(320, ...[left, right].map((side) => sum(side.map(room))));
  const edge = width - (frame.names.size ? Math.min(260, 0.38 * width) : 88);
  for (const [side, x, end] of [
    [left, LABEL, "from"],
    [right, edge - BAR, "to"],
  ]) {
    const spare = (height - sum(side.map(room))) / side.length;
    let y = 0;
    for (const node of side) {
      const middle = y + (room(node) + spare) / 2;
      let top = middle - thickness(node) / 2;
      node.bar = [x, top, BAR, Math.max(1, thickness(node))];
      node.box = side === left ? [0, middle - ROW / 2, LABEL, ROW] : [edge, middle - ROW / 2, width - edge, ROW];
      for (const link of node.links) {
        link[end] = [side === left ? x + BAR : x, top + link.thickness / 2];
        top += link.thickness;
      }
      y += room(node) + spare;
    }
  }
  return { height, nodes: [...left, ...right], links };
}
