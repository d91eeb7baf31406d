// A saved circuit: a column of neurons for each layer, from the input's side to the head's, and a band for each edge.

import { band, bandBox, chartArea } from "../charts/area.js";
import { faded } from "../charts/colours.js";
import { changeDetector, fill, h, joined, link, note, placed, problem, svg } from "../ui/dom.js";
import { nameLine, nameText, neuronLabel } from "../ui/neurons.js";
import { crops } from "../ui/pictures.js";
import { term } from "../ui/tooltips.js";
import { fullMoment, significant } from "../ui/words.js";

const NODE = 134;
const LEAST_GAP = 70;
const HEAD = 22;
const THICKEST = 9;
const FAINTEST = 0.05;

export function circuitView(update) {
  const picture = svg("svg");
  const labels = h("div");
  const above = h("div");
  const area = chartArea("The circuit's neurons and edges", picture, labels);
  const changed = changeDetector();

  function draw(scene) {
    const { state, layer, concept, circuit, palette } = scene;
    if (!changed(concept, circuit?.part, palette, state.neuron, above.clientWidth)) return;
    area.element.hidden = !circuit?.part.layers;
    fill(
      above,
      h("h2", {}, h("span", {}, "The ", term("circuit"), ` of ${concept.name}`)),
      intro(scene),
      others(scene, update),
    );
    if (area.element.hidden) return;

    const { width, height, heads, nodes, edges } = layOut(circuit.part, above.clientWidth);
    const isChosen = (node) => node.layer.watched === layer.name && node.neuron === state.neuron;
    const isDim = (edge) => nodes.some(isChosen) && !isChosen(edge.source) && !isChosen(edge.target);

    function drawEdge(edge, index) {
      const colour = edge.weight > 0 ? palette.signed.at(-1) : palette.signed[0];
      const opacity = isDim(edge) ? 0.08 : 0.25 + 0.55 * edge.share;
      return band(edge.from, edge.to, THICKEST * edge.share, faded(colour, opacity), nodes.length + index);
    }

    function card(node, item) {
      const className = isChosen(node) ? "circuit-node chosen" : "circuit-node";
      return h(
        "div",
        { className, style: placed(node.box), dataset: { item } },
        h("div", {}, h("b", {}, String(node.neuron)), h("small", {}, significant(node.reliance, 2))),
        nameText(node.layer.names, node.neuron),
        h("span", { className: "crops" }, crops(node.layer, node.neuron)),
      );
    }

    Object.assign(area.element.style, { width: `${width}px`, height: `${height}px` });
    picture.setAttribute("width", width);
    picture.setAttribute("height", height);
    fill(picture, edges.map(drawEdge));
    fill(labels, heads, nodes.map(card));
    const items = [...nodes, ...edges];
    area.offer({
      count: items.length,
      box: (item) => items[item].box ?? bandBox(items[item].from, items[item].to),
      lines: (item) => (items[item].box ? nodeLines(items[item]) : edgeLines(items[item])),
      pick(item) {
        const node = items[item].source ?? items[item];
        if (node.layer.watched) update({ layer: node.layer.watched, neuron: node.neuron, snapshot: circuit.snapshot });
      },
    });
  }

  return {
    element: h("div", { className: "circuit" }, above, h("div", { className: "sideways" }, area.element)),
    draw,
  };
}

function intro({ concept, circuit, stamps }) {
  if (!circuit) {
    const trace = `circuit = trace_circuit(model, loader, ${JSON.stringify(concept.name)}, hierarchy=...)`;
    const code = h("pre", {}, `${trace}\nsave_circuit(circuit, callback.history)  # or the run's folder`);
    return [note("No circuit was saved for this concept. This traces one, and puts it here:"), code];
  }
  const { problem: failure, images, other_images: rest } = circuit.part;
  if (failure) return problem(failure);
  return note(
    `Saved for ${fullMoment(stamps[circuit.snapshot])}, from ${images} of its images and ${rest} others. `,
    "Each neuron shows its ",
    term("reliance"),
    ". A red edge adds to the left neuron's reliance, and a blue one takes away. Each pair of layers has its own " +
      `scale, and edges under ${100 * FAINTEST}% of the widest are not drawn.`,
  );
}

function others({ overview, layer, concept }, update) {
  const names = new Set(overview.circuits.map((circuit) => circuit.concept));
  names.delete(concept.name);
  const here = [...names].filter((name) => layer.byName.has(name));
  const elsewhere = [...names].filter((name) => !layer.byName.has(name));
  const open = (name) => link(name, () => update({ concept: name, neuron: null }));
  return [
    here.length > 0 && note("Saved circuits: ", joined(here.map(open)), "."),
    elsewhere.length > 0 && note(`Saved, but not among this run's concepts, so not shown: ${elsewhere.join(", ")}.`),
  ];
}

function nodeLines({ layer, neuron, reliance }) {
  const unwatched = !layer.watched && "The run did not watch this layer, so the neuron has no panel.";
  return [
    `neuron ${neuron} of ${layer.name}`,
    nameLine(layer.names, neuron),
    `reliance ${significant(reliance)}`,
    unwatched,
  ];
}

function edgeLines({ source, target, weight }) {
  const label = ({ layer, neuron }) => `neuron ${neuronLabel(layer.names, neuron)} of ${layer.name}`;
  return [label(source), `${significant(weight)} of its reliance, in logits, passes through`, label(target)];
}

/** Give each node its box, and each edge its ends and its share of the heaviest between its two layers. */
function layOut(circuit, room) {
  const { layers } = circuit;
  const spareWidth = room - 4 - layers.length * NODE;
  const gap = Math.max(LEAST_GAP, Math.min(240, spareWidth / (layers.length - 1)));
  const left = (column) => 2 + column * (NODE + gap);
  let nodeHeight = 20;
  if (layers.some((layer) => layer.names.size)) nodeHeight += 15;
  if (layers.some((layer) => layer.crops)) nodeHeight += 32;
  const rowHeight = nodeHeight + 6;

  const nodes = [];
  for (const [column, layer] of layers.entries()) {
    for (const [row, [neuron, reliance]] of layer.nodes.entries()) {
      nodes.push({ layer, neuron, reliance, box: [left(column), HEAD + row * rowHeight, NODE, nodeHeight] });
    }
  }

  const findNode = (name, neuron) => nodes.find((node) => node.layer.name === name && node.neuron === neuron);
  const byLayer = Map.groupBy(circuit.edges, (edge) => edge.lower_layer);
  const edges = circuit.edges.map(({ lower_layer, lower, upper_layer, upper, weight }) => {
    const source = findNode(lower_layer, lower);
    const target = findNode(upper_layer, upper);
    const from = [source.box[0] + NODE, source.box[1] + nodeHeight / 2];
    const to = [target.box[0], target.box[1] + nodeHeight / 2];
    const heaviest = Math.max(...byLayer.get(lower_layer).map((edge) => Math.abs(edge.weight)));
    return { source, target, from, to, weight, share: Math.abs(weight) / heaviest };
  });

  function heading(layer, column) {
    const isEmpty = !layer.nodes.length;
    const style = placed([left(column), 0, NODE, isEmpty ? 3 * HEAD : HEAD]);
    const properties = { className: "circuit-head", title: layer.name, style };
    return h("div", properties, layer.name, isEmpty && note("None is relied on."));
  }

  const rows = Math.max(1, ...layers.map((layer) => layer.nodes.length));
  return {
    width: left(layers.length - 1) + NODE + 2,
    height: HEAD + rows * rowHeight,
    heads: layers.map(heading),
    nodes,
    edges: edges.filter(({ share }) => share >= FAINTEST).sort((a, b) => a.share - b.share),
  };
}
