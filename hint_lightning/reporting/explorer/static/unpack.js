// Undoes encoding.py.
const ARRAYS = { int8: Int8Array, int16: Int16Array, float32: Float32Array };

function inflate(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
}

export const unpackJson = (text) => inflate(text).json();

/** Give one flat typed array for each index of the first axis. */
export async function unpackRows({ type, shape, data }) {
  const values = new ARRAYS[type](await inflate(data).arrayBuffer());
  const length = values.length / shape[0];
  return Array.from({ length: shape[0] }, (_, row) => values.subarray(row * length, (row + 1) * length));
}

export async function unpackImage(url) {
  const image = new Image();
  await new Promise((onload, onerror) => Object.assign(image, { onload, onerror, src: url }));
  return image;
}
