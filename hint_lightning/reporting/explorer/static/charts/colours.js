// The colours of charts. Those of the page are in theme.css.

import { h } from "../ui/dom.js";
import { fixed, isKnown } from "../ui/words.js";

export const PALETTES = {
  light: {
    ink: "#1f2328",
    muted: "#59636e",
    accent: "#1663b8",
    rival: "#d9620d",
    both: "#7b3fa0",
    scores: ["#f6f7e4", "#c4e6bd", "#6cc3bd", "#2a8cbc", "#1c448e"],
    signed: ["#1b5aa6", "#79aed6", "#f6f7f8", "#ec9070", "#ad1a2b"],
    series: ["#1663b8", "#d9620d", "#1f9a6c", "#b8489c", "#7a5cc9", "#a98700", "#1498ad", "#cf3f47"],
  },
  dark: {
    ink: "#ececec",
    muted: "#aeb3b9",
    accent: "#6cb6ff",
    rival: "#ffa657",
    both: "#d2a8ff",
    scores: ["#383b47", "#2f5a86", "#2b8fa3", "#5fc6a0", "#dcf2a6"],
    signed: ["#8fd0ff", "#3f7db8", "#38393c", "#c4624a", "#ffb08f"],
    series: ["#6cb6ff", "#ffa657", "#56d4a0", "#f08cd4", "#b59cff", "#e3c94f", "#52cfe0", "#ff8589"],
  },
};

const STEPS = 255;
const ramps = new WeakMap();

const channels = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));

export const faded = (hex, alpha) => `rgba(${channels(hex)},${alpha})`;
export const seriesColour = (palette, index) => palette.series[index % palette.series.length];

/** The red, green and blue at a place from 0 to 1 along some stops; null for an unknown place. */
export function colourAt(stops, place) {
  if (!isKnown(place)) return null;
  if (!ramps.has(stops)) {
    const ramp = Array.from({ length: STEPS + 1 }, (_, step) => mix(stops, step / STEPS));
    ramps.set(stops, ramp);
  }
  const clamped = Math.min(Math.max(place, 0), 1);
  return ramps.get(stops)[Math.round(clamped * STEPS)];
}

function mix(stops, place) {
  const at = place * (stops.length - 1);
  const below = Math.min(Math.floor(at), stops.length - 2);
  const low = channels(stops[below]);
  const high = channels(stops[below + 1]);
  return low.map((value, i) => Math.round(value + (high[i] - value) * (at - below)));
}

/** The colour of a ROC area, from chance to perfect. */
export const scoreColour = (value, palette) => colourAt(palette.scores, isKnown(value) ? 2 * value - 1 : NaN);

/** That colour as a background, and a colour of text that reads on it. */
export function scoreStyle(value, palette) {
  if (!isKnown(value)) return { background: "transparent", color: palette.muted };
  const [r, g, b] = scoreColour(value, palette);
  const isBright = 0.3 * r + 0.59 * g + 0.11 * b > 140;
  return { background: `rgb(${r},${g},${b})`, color: isBright ? "#14181c" : "#ffffff" };
}

export function pill(value, palette) {
  return h("span", { className: "pill", style: scoreStyle(value, palette) }, fixed(value));
}

export function colourBar(stops, low, high) {
  const bar = h("i", { style: { background: `linear-gradient(90deg,${stops})` } });
  return h("span", { className: "key" }, low, bar, high);
}
