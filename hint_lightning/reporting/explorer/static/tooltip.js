// The one tooltip of the page. Plotly's own would read names as markup.
import { fill, h } from "./dom.js";

const GAP = 14;

export const tooltip = h("div", { className: "tooltip", role: "tooltip", hidden: true });

export function showTooltip({ clientX, clientY }, [title, ...lines]) {
  fill(tooltip, h("strong", {}, title), lines.map((line) => line && h("div", {}, line)));
  tooltip.hidden = false;
  const beside = (at, size, room) => Math.max(0, at + GAP + size < room ? at + GAP : at - GAP - size);
  tooltip.style.left = `${beside(clientX, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(clientY, tooltip.offsetHeight, innerHeight)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
