// Fetches the parts of runs, puts each in the form that the views use, and remembers the recent ones.
import { unpackImage, unpackRows } from "./unpack.js";

const REMEMBERED = 48;

/** Link a layer's concepts into a tree. One with several parents hangs under the deepest, which is listed first. */
async function readLayer(layer) {
  const verdicts = (column) => ({ story: layer.stories[column], change: layer.changes[column], start: layer.start[column] });
  const concepts = layer.concepts.map((concept, column) => ({ ...concept, ...verdicts(column), column, children: [], events: [] }));
  const byName = new Map(concepts.map((concept) => [concept.name, concept]));
  for (const concept of concepts) {
    concept.parent = byName.get(concept.parents[0]);
    concept.parent?.children.push(concept);
  }
  for (const event of layer.events) byName.get(event.concept).events.push(event);
  const curves = await Promise.all(Object.entries(layer.curves).map(async ([k, v]) => [k, await unpackRows(v)]));
  const roots = concepts.filter((concept) => !concept.parent);
  const named = Object.fromEntries(curves);
  const headline = (part) => named[part ? `${layer.measure}_${part}` : layer.measure];
  return { ...layer, concepts, byName, roots, curves: named, headline };
}

const readCrops = async (crops) => crops && { ...crops, sheet: await unpackImage(crops.sheet) };

const READERS = {
  async overview(part) {
    return { ...part, layers: await Promise.all((part.layers ?? []).map(readLayer)) };
  },

  frame(part) {
    const link = ([neuron, sign, share, value, error], place) => ({ neuron, sign, share, value, error, rank: place + 1 });
    return { ...part, top: part.top.map((links) => links.map(link)) };
  },

  /** `shares[column][place]` is a neuron's share of a concept's total, negative if it speaks against the concept. */
  async matrix(part) {
    const shares = (await unpackRows(part.codes)).map((codes, column) => {
      const scale = part.totals[column] ? part.peaks[column] / part.totals[column] / part.steps ** 2 : NaN;
      return new Float32Array(codes).map((code) => code * Math.abs(code) * scale);
    });
    return { ...part, shares, places: new Map(part.neurons.map((neuron, place) => [neuron, place])) };
  },

  async pictures({ gallery, crops, snapshot }) {
    return {
      snapshot,
      gallery: gallery && { ...gallery, sheet: await unpackImage(gallery.sheet), maps: await unpackRows(gallery.margins) },
      crops: await readCrops(crops),
    };
  },

  async crops({ crops, snapshot }) {
    return { snapshot, crops: await readCrops(crops) };
  },
};

/** Wrap a source's `get`. The result never rejects: a part that cannot be had is `{ problem }`. */
export function partLoader(get) {
  const remembered = new Map();

  async function read(name, query) {
    const part = await get(name, query);
    return part.problem || !READERS[name] ? part : READERS[name](part);
  }

  return (name, query, version) => {
    const key = JSON.stringify([name, query, version]);
    const forget = (error) => {
      remembered.delete(key);
      return { problem: `The results could not be loaded (${error.message}).` };
    };
    const part = remembered.get(key) ?? read(name, query).catch(forget);
    remembered.delete(key);
    remembered.set(key, part);
    if (remembered.size > REMEMBERED) remembered.delete(remembered.keys().next().value);
    return part;
  };
}
