// Fetches the parts of runs, puts each in the form that the views use, and remembers the recent ones.
import { readNames } from "./names.js";
import { unpackImage, unpackRows } from "./unpack.js";

const REMEMBERED = 96;

/** Link a layer's concepts into a tree. One with several parents hangs under the deepest, which is listed first. */
async function readLayer(layer) {
  const concepts = layer.concepts.map((concept, column) => ({
    ...concept,
    column,
    story: layer.stories[column],
    change: layer.changes[column],
    onset: layer.onsets[column],
    start: layer.start[column],
    children: [],
    events: [],
  }));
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

const placesOf = ({ neurons }) => new Map(neurons.map((neuron, place) => [neuron, place]));

/** Turn a matrix's codes into values, given the largest size in each column. */
async function decoded({ codes, steps }, peak) {
  return (await unpackRows(codes)).map((row, column) => {
    const [values, scale] = [new Float32Array(row), peak(column) / steps ** 2];
    for (let place = 0; place < values.length; place++) values[place] *= Math.abs(values[place]) * scale;
    return values;
  });
}

const READERS = {
  async overview(part) {
    return { ...part, layers: await Promise.all((part.layers ?? []).map(readLayer)) };
  },

  async frame(part) {
    const link = ([neuron, sign, share, value, error], place) => ({
      neuron,
      sign,
      share,
      value,
      error,
      rank: place + 1,
    });
    return { ...part, top: part.top.map((links) => links.map(link)), names: await readNames(part.names) };
  },

  /** `shares[column][place]` is a neuron's share of a concept's total, negative if it speaks against the concept. */
  async matrix(part) {
    const shares = await decoded(part, (column) =>
      part.totals[column] ? part.peaks[column] / part.totals[column] : NaN,
    );
    return { ...part, shares, places: placesOf(part) };
  },

  async reliance(part) {
    return { ...part, values: await decoded(part, (column) => part.peaks[column] ?? NaN), places: placesOf(part) };
  },

  async pictures({ gallery, crops, ...rest }) {
    const opened = gallery && { sheet: await unpackImage(gallery.sheet), maps: await unpackRows(gallery.margins) };
    return { ...rest, gallery: gallery && { ...gallery, ...opened }, crops: await readCrops(crops) };
  },

  async circuit(part) {
    const readNodes = async (own) => ({ ...own, names: await readNames(own.names), crops: await readCrops(own.crops) });
    return { ...part, layers: await Promise.all(part.layers.map(readNodes)) };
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
