// A saved circuit: a column of neurons for each layer, from the input's side to the head's, and a band for each edge.
import { band, bandBox } from "./bands.js";
import { faded } from "./colours.js";
import { fill, h, joined, link, note, placed, problem, svg, watcher } from "./dom.js";
import { nameLine, nameText, neuronLabel } from "./names.js";
import { crops } from "./pictures.js";
import { chartFrame } from "./pointing.js";
import { term } from "./terms.js";
import { fullMoment, significant } from "./words.js";

const [NODE, LEAST_GAP, HEAD, THICKEST, FAINTEST] = [134, 70, 22, 9, 0.05];

export function circuitView(update) {
  const [picture, labels, above] = [svg("svg"), h("div"), h("div")];
  const frame = chartFrame("The circuit's neurons and edges", picture, labels);
  const changed = watcher();

  function draw(scene) {
    const { state, layer, concept, circuit, palette } = scene;
    if (!changed(concept, circuit?.part, palette, state.neuron, above.clientWidth)) return;
    frame.element.hidden = !circuit?.part.layers;
    fill(
      above,
      h("h2", {}, h("span", {}, "The ", term("circuit"), ` of ${concept.name}`)),
      intro(scene),
      others(scene, update),
    );
    if (frame.element.hidden) return;

    const { width, height, heads, nodes, edges } = layOut(circuit.part, above.clientWidth);
    const isChosen = (node) => node.layer.watched === layer.name && node.neuron === state.neuron;
    const isDim = (edge) => nodes.some(isChosen) && !isChosen(edge.source) && !isChosen(edge.target);
    const shade = (edge) =>
      faded(palette.signed.at(edge.weight > 0 ? -1 : 0), isDim(edge) ? 0.08 : 0.25 + 0.55 * edge.share);
    const card = (node, item) =>
      h(
        "div",
        { className: `circuit-node ${isChosen(node) ? "chosen" : ""}`, style: placed(node.box), dataset: { item } },
        h("div", {}, h("b", {}, String(node.neuron)), h("small", {}, significant(node.reliance, 2))),
        nameText(node.layer.names, node.neuron),
        h("span", { className: "crops" }, crops(node.layer, node.neuron)),
      );
    Object.assign(frame.element.style, { width: `${width}px`, height: `${height}px` });
    for (const [name, value] of Object.entries({ width, height })) picture.setAttribute(name, value);
    fill(
      picture,
      edges.map((edge, i) => band(edge.from, edge.to, THICKEST * edge.share, shade(edge), nodes.length + i)),
    );
    fill(labels, heads, nodes.map(card));
    const items = [...nodes, ...edges];
    frame.offer({
      count: items.length,
      box: (item) => items[item].box ?? bandBox(items[item].from, items[item].to),
      lines: (item) => (items[item].box ? nodeLines(items[item]) : edgeLines(items[item])),
      pick(item) {
        const { layer: own, neuron } = items[item].source ?? items[item];
        if (own.watched) update({ layer: own.watched, neuron, snapshot: circuit.snapshot });
      },
    });
  }

  return {
    element: h("div", { className: "circuit" }, above, h("div", { className: "sideways" }, frame.element)),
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
  const names = [...new Set(overview.circuits.map((own) => own.concept))].filter((name) => name !== concept.name);
  const [here, elsewhere] = [true, false].map((has) => names.filter((name) => layer.byName.has(name) === has));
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

function layOut({ layers, edges: all }, room) {
  const gap = Math.max(LEAST_GAP, Math.min(240, (room - 4 - layers.length * NODE) / (layers.length - 1)));
  const tall = 20 + 15 * layers.some(({ names }) => names.size) + 32 * layers.some((own) => own.crops);
  const left = (column) => 2 + column * (NODE + gap);
  const nodes = layers.flatMap((layer, column) =>
    layer.nodes.map(([neuron, reliance], row) => ({
      layer,
      neuron,
      reliance,
      box: [left(column), HEAD + row * (tall + 6), NODE, tall],
    })),
  );
  const find = (name, neuron) => nodes.find((node) => node.layer.name === name && node.neuron === neuron);
  const heaviest = (name) =>
    Math.max(...all.filter((edge) => edge.lower_layer === name).map((edge) => Math.abs(edge.weight)));
  const edges = all.map(({ lower_layer, lower, upper_layer, upper, weight }) => {
    const [source, target] = [find(lower_layer, lower), find(upper_layer, upper)];
    const [from, to] = [
      [source.box[0] + NODE, source.box[1] + tall / 2],
      [target.box[0], target.box[1] + tall / 2],
    ];
    return { source, target, from, to, weight, share: Math.abs(weight) / heaviest(lower_layer) };
  });
  const head = ({ name, nodes: own }, column) => {
    const style = placed([left(column), 0, NODE, own.length ? HEAD : 3 * HEAD]);
    return h("div", { className: "circuit-head", title: name, style }, name, !own.length && note("None is relied on."));
  };
  return {
    width: left(layers.length - 1) + NODE + 2,
    height: HEAD + Math.max(1, ...layers.map((layer) => layer.nodes.length)) * (tall + 6),
    heads: layers.map(head),
    nodes,
    edges: edges.filter(({ share }) => share >= FAINTEST).sort((a, b) => a.share - b.share),
  };
}
