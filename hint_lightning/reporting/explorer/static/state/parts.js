// Fetches the parts of runs, undoes encoding.py, and remembers the recent ones in the form that the views use.

const REMEMBERED = 96;

/** Link a layer's concepts into a tree. One with several parents hangs under the deepest, which is listed first. */
async function readLayer(layer, stamps) {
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
  for (const event of layer.events) {
    const missingBefore = event.kind === "start" ? [] : missingJustBefore(event.snapshot, stamps);
    byName.get(event.concept).events.push({ ...event, missingBefore });
  }
  const curves = {};
  const unpack = async ([name, packed]) => {
    curves[name] = await unpackRows(packed);
  };
  await Promise.all(Object.entries(layer.curves).map(unpack));
  const roots = concepts.filter((concept) => !concept.parent);
  const headline = (part) => curves[part ? `${layer.measure}_${part}` : layer.measure];
  return { ...layer, concepts, byName, roots, curves, headline };
}

/** The snapshots without results that come right before one. What that one shows may have happened in them. */
function missingJustBefore(snapshot, stamps) {
  const before = stamps.slice(0, snapshot).filter((stamp) => !stamp.is_apart);
  return before.slice(before.findLastIndex((stamp) => !stamp.failure) + 1);
}

const readCrops = async (crops) => crops && { ...crops, sheet: await unpackImage(crops.sheet) };

const placesOf = ({ neurons }) => new Map(neurons.map((neuron, place) => [neuron, place]));

/** Turn a matrix's codes into values, given the largest size in each column. */
async function decodeMatrix({ codes, steps }, peak) {
  return (await unpackRows(codes)).map((row, column) => {
    const values = new Float32Array(row);
    const scale = peak(column) / steps ** 2;
    for (let place = 0; place < values.length; place++) values[place] *= Math.abs(values[place]) * scale;
    return values;
  });
}

const READERS = {
  async overview(part) {
    const layers = (part.layers ?? []).map((layer) => readLayer(layer, part.stamps));
    return { ...part, layers: await Promise.all(layers) };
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
    const largestShare = (column) => (part.totals[column] ? part.peaks[column] / part.totals[column] : NaN);
    const shares = await decodeMatrix(part, largestShare);
    return { ...part, shares, places: placesOf(part) };
  },

  async reliance(part) {
    return { ...part, values: await decodeMatrix(part, (column) => part.peaks[column] ?? NaN), places: placesOf(part) };
  },

  async pictures({ gallery, crops, ...rest }) {
    if (gallery) {
      gallery.sheet = await unpackImage(gallery.sheet);
      gallery.maps = await unpackRows(gallery.margins);
    }
    return { ...rest, gallery, crops: await readCrops(crops) };
  },

  async report(part) {
    for (const gallery of part.galleries ?? []) gallery.sheet &&= await unpackImage(gallery.sheet);
    return part;
  },

  async circuit(part) {
    for (const layer of part.layers) {
      layer.names = await readNames(layer.names);
      layer.crops = await readCrops(layer.crops);
    }
    return part;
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
      const problem = `The results could not be loaded (${error.message}).`;
      return { problem, failedRequest: problem };
    };
    const part = remembered.get(key) ?? read(name, query).catch(forget);
    remembered.delete(key); // so that it becomes the most recent
    remembered.set(key, part);
    if (remembered.size > REMEMBERED) remembered.delete(remembered.keys().next().value);
    return part;
  };
}

const ARRAYS = { int8: Int8Array, int16: Int16Array, float32: Float32Array };

function bytesOf(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return bytes;
}

function inflate(text) {
  return new Response(new Response(bytesOf(text)).body.pipeThrough(new DecompressionStream("deflate")));
}

const unpackText = (text) => inflate(text).text();
export const unpackJson = (text) => inflate(text).json();

/** Give one flat typed array for each index of the first axis. */
async function unpackRows({ type, shape, data }) {
  const values = new ARRAYS[type](await inflate(data).arrayBuffer());
  const length = values.length / shape[0];
  return Array.from({ length: shape[0] }, (_, row) => values.subarray(row * length, (row + 1) * length));
}

const addresses = new FinalizationRegistry((address) => URL.revokeObjectURL(address));

/** The image gets a short address, since many elements name it as their background. */
async function unpackImage(url) {
  const image = new Image();
  const src = URL.createObjectURL(new Blob([bytesOf(url.slice(url.indexOf(",") + 1))]));
  addresses.register(image, src);
  await new Promise((onload, onerror) => Object.assign(image, { onload, onerror, src }));
  return image;
}

/** Python writes an unknown correlation as NaN, which JSON lacks. */
async function readNames(packed) {
  const rows = JSON.parse((await unpackText(packed)).replaceAll("], NaN, ", "], null, "));
  const entry = ([neuron, terms, weights, correlation, isClear]) => {
    const text = isClear ? terms.join(" + ") : "no clear name";
    return [neuron, { terms, weights, correlation, isClear, text }];
  };
  return new Map(rows.map(entry));
}
