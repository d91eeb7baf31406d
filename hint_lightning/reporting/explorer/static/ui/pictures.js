// Paints masks over the gallery's images, and cuts a neuron's crops from their sheet.
import { h } from "./dom.js";
import { significant } from "./words.js";

const MASK_SIDE = 128;
const OUTLINE = [255, 214, 10];

/** Copy one of a row of tiles to a new canvas. */
function tile(sheet, column, columns) {
  const width = sheet.width / columns;
  const scale = MASK_SIDE / Math.max(width, sheet.height);
  const canvas = h("canvas", { width: Math.ceil(width * scale), height: Math.ceil(sheet.height * scale) });
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.drawImage(sheet, column * width, 0, width, sheet.height, 0, 0, canvas.width, canvas.height);
  return canvas;
}

/** For each of `length` pixels: the two cells of `cells` that it lies between, and the weight of the second. */
function neighbours(length, cells) {
  return Array.from({ length }, (_, pixel) => {
    const place = Math.max(0, ((pixel + 0.5) * cells) / length - 0.5);
    return [Math.floor(place), Math.min(Math.floor(place) + 1, cells - 1), place % 1];
  });
}

/** Stretch a map of `[rows, columns]` cells over a picture, by linear interpolation. */
function enlarged(map, [rows, columns], { width, height }) {
  const values = new Float32Array(width * height);
  const across = neighbours(width, columns);
  const line = new Float32Array(columns);
  for (const [y, [above, below, downwards]] of neighbours(height, rows).entries()) {
    for (let column = 0; column < columns; column++) {
      line[column] = map[above * columns + column] * (1 - downwards) + map[below * columns + column] * downwards;
    }
    for (let x = 0; x < width; x++) {
      const [left, right, rightwards] = across[x];
      values[y * width + x] = line[left] * (1 - rightwards) + line[right] * rightwards;
    }
  }
  return values;
}

/** Whether the mask ends within two pixels of one that lies in it. */
function isAtEdge(margins, pixel, width) {
  const x = pixel % width;
  if (margins[pixel - 2 * width] < 0 || margins[pixel + 2 * width] < 0) return true;
  return (x > 1 && margins[pixel - 2] < 0) || (x < width - 2 && margins[pixel + 2] < 0);
}

/** One image with a concept's mask: natural colours and an outline where the margin is positive, dark elsewhere. */
export function mask(gallery, column, image) {
  const [, images, ...grid] = gallery.margins.shape;
  const canvas = tile(gallery.sheet, image, images);
  const margins = enlarged(gallery.maps[column].subarray(image * grid[0] * grid[1]), grid, canvas);
  const pen = canvas.getContext("2d");
  const { width, height } = canvas;
  const pixels = pen.getImageData(0, 0, width, height);
  const { data } = pixels;
  for (let pixel = 0; pixel < margins.length; pixel++) {
    if (margins[pixel] < 0) {
      const light = 0.3 + 0.5 / (1 + Math.exp(-margins[pixel] / gallery.steps));
      for (let channel = 0; channel < 3; channel++) data[4 * pixel + channel] *= light;
    } else if (isAtEdge(margins, pixel, width)) {
      data.set(OUTLINE, 4 * pixel);
    }
  }
  pen.putImageData(pixels, 0, 0);
  return canvas;
}

/** A neuron's patches, strongest first, if this part holds them. The sheet's rows go on in blocks to the right. */
export function crops(pictures, neuron) {
  const { sheet, rows, neurons = [], activations } = pictures.crops ?? {};
  const place = neurons.indexOf(neuron);
  if (place < 0) return [];
  const perNeuron = activations[place].length;
  const columns = perNeuron * Math.ceil(neurons.length / rows);
  const firstColumn = perNeuron * Math.floor(place / rows);
  const down = (100 * (place % rows)) / (rows - 1 || 1);
  return activations[place].flatMap((activation, rank) => {
    if (activation === null) return [];
    const across = (100 * (firstColumn + rank)) / (columns - 1);
    const style = { background: `url(${sheet.src}) ${across}% ${down}% / ${100 * columns}% ${100 * rows}%` };
    return h("i", { className: "crop", role: "img", title: `activation ${significant(activation)}`, style });
  });
}
