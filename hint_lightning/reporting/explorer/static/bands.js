// The curved bands of the Sankey diagram and of circuits.
import { svg } from "./dom.js";

/** A band between the middles of its two ends. It is an item of its `chartFrame`. */
export function band([x0, y0], [x1, y1], thickness, stroke, item) {
  const middle = (x0 + x1) / 2;
  const d = `M${x0} ${y0}C${middle} ${y0} ${middle} ${y1} ${x1} ${y1}`;
  return svg("path", { class: "band", d, stroke, "stroke-width": Math.max(1, thickness), "data-item": item });
}

/** A small box at the middle of such a band. */
export const bandBox = ([x0, y0], [x1, y1]) => [(x0 + x1) / 2 - 4, (y0 + y1) / 2 - 4, 8, 8];
