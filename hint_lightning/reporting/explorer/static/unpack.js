// Undoes encoding.py.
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

export const unpackText = (text) => inflate(text).text();
export const unpackJson = (text) => inflate(text).json();

/** Give one flat typed array for each index of the first axis. */
export async function unpackRows({ type, shape, data }) {
  const values = new ARRAYS[type](await inflate(data).arrayBuffer());
  const length = values.length / shape[0];
  return Array.from({ length: shape[0] }, (_, row) => values.subarray(row * length, (row + 1) * length));
}

const addresses = new FinalizationRegistry((address) => URL.revokeObjectURL(address));

/** The image gets a short address, since many elements name it as their background. */
export async function unpackImage(url) {
  const [image, src] = [new Image(), URL.createObjectURL(new Blob([bytesOf(url.slice(url.indexOf(",") + 1))]))];
  addresses.register(image, src);
  await new Promise((onload, onerror) => Object.assign(image, { onload, onerror, src }));
  return image;
}
