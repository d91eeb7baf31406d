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

function enlarged(map, [rows, columns], { width, height }) {
  const [values, across] = [new Float32Array(width * height), neighbours(width, columns)];
  neighbours(height, rows).forEach(([above, below, down], y) => {
    const line = Array.from(
      { length: columns },
      (_, x) => map[above * columns + x] * (1 - down) + map[below * columns + x] * down,
    );
    for (let x = 0; x < width; x++) {
      const near = across[x];
      values[y * width + x] = line[near[0]] * (1 - near[2]) + line[near[1]] * near[2];
    }
  });
  return values;
}

/** One image with a concept's mask: natural colours and an outline where the margin is positive, dark elsewhere. */
export function mask(gallery, column, image) {
  const [, images, ...grid] = gallery.margins.shape;
  const canvas = tile(gallery.sheet, image, images);
  const margins = enlarged(gallery.maps[column].subarray(image * grid[0] * grid[1]), grid, canvas);
  const [pen, { width, height }] = [canvas.getContext("2d"), canvas];
  const pixels = pen.getImageData(0, 0, width, height);
  const { data } = pixels;
  for (let i = 0; i < margins.length; i++) {
    if (margins[i] < 0) {
      const light = 0.3 + 0.5 / (1 + Math.exp(-margins[i] / gallery.steps));
      for (let channel = 4 * i; channel < 4 * i + 3; channel++) data[channel] *= light;
      continue;
    }
    const [x, up, down] = [i % width, margins[i - 2 * width], margins[i + 2 * width]];
    if (up < 0 || down < 0 || (x > 1 && margins[i - 2] < 0) || (x < width - 2 && margins[i + 2] < 0))
      data.set(OUTLINE, 4 * i);
  }
  pen.putImageData(pixels, 0, 0);
  return canvas;
}

/** A neuron's patches, strongest first, if this part holds them. */
export function crops(pictures, neuron) {
  const { sheet, rows, neurons = [], activations } = pictures.crops ?? {};
  const row = neurons.indexOf(neuron);
  const [block, blocks] = [Math.floor(row / rows), Math.ceil(neurons.length / rows)];
  return (activations?.[row] ?? []).flatMap((activation, column, { length }) => {
    if (activation === null) return [];
    const [across, columns] = [block * length + column, blocks * length];
    const position = `${(100 * across) / (columns - 1)}% ${(100 * (row % rows)) / (rows - 1 || 1)}%`;
    const style = { background: `url(${sheet.src}) ${position} / ${100 * columns}% ${100 * rows}%` };
    return h("i", { className: "crop", role: "img", title: `activation ${significant(activation)}`, style });
  });
}
