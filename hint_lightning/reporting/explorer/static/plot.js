// A Plotly chart in the page's style.
import { h } from "./dom.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };

/** Plotly reads its labels as markup, so every name that goes into one passes through here. */
export const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/**
 * `draw` takes, beside traces and layout, what to do with a point: `hover` gives a tooltip's lines, `click` acts.
 * With `afresh`, each drawing replaces the last, where Plotly would animate from one to the other.
 */
export function plot({ afresh = false } = {}) {
  const element = h("div", { className: "plot", onmouseleave: hideTooltip });
  let handlers = null;

  async function draw(traces, layout, palette, { hover, click }) {
    const style = {
      width: Math.max(element.clientWidth, 100),
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: getComputedStyle(element).fontFamily, size: 11, color: palette.muted },
      showlegend: false,
      dragmode: false,
    };
    const first = afresh || !handlers;
    handlers = { hover, click };
    await Plotly[first ? "newPlot" : "react"](element, traces, { ...style, ...layout }, CONFIG);
    if (!first) return;
    element.on("plotly_hover", ({ event, points }) => showTooltip(event, handlers.hover(points[0])));
    element.on("plotly_unhover", hideTooltip);
    element.on("plotly_click", ({ points }) => handlers.click(points[0]));
  }

  return { element, draw };
}
