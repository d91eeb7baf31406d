// The colours of charts. Those of the page are in theme.css.
import { h } from "./dom.js";
import { fixed, known } from "./words.js";

export const PALETTES = {
  light: {
    ink: "#1f2328",
    muted: "#59636e",
    grid: "#e6e9ed",
    paper: "#ffffff",
    accent: "#1663b8",
    rival: "#d9620d",
    scores: ["#f6f7e4", "#c4e6bd", "#6cc3bd", "#2a8cbc", "#1c448e"],
    signed: ["#1b5aa6", "#79aed6", "#f6f7f8", "#ec9070", "#ad1a2b"],
    series: ["#1663b8", "#d9620d", "#1f9a6c", "#b8489c", "#7a5cc9", "#a98700", "#1498ad", "#cf3f47"],
  },
  dark: {
    ink: "#ececec",
    muted: "#aeb3b9",
    grid: "#444648",
    paper: "#303030",
    accent: "#6cb6ff",
    rival: "#ffa657",
    scores: ["#383b47", "#2f5a86", "#2b8fa3", "#5fc6a0", "#dcf2a6"],
    signed: ["#8fd0ff", "#3f7db8", "#38393c", "#c4624a", "#ffb08f"],
    series: ["#6cb6ff", "#ffa657", "#56d4a0", "#f08cd4", "#b59cff", "#e3c94f", "#52cfe0", "#ff8589"],
  },
};

const channels = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));

export const faded = (hex, alpha) => `rgba(${channels(hex)},${alpha})`;
export const colourScale = (stops) => stops.map((colour, i) => [i / (stops.length - 1), colour]);
export const seriesColour = (palette, index) => palette.series[index % palette.series.length];

/** The background for a ROC area, from chance to perfect, and a colour of text that reads on it. */
export function scoreStyle(value, palette) {
  if (!known(value)) return { background: "transparent", color: palette.muted };
  const stops = palette.scores.map(channels);
  const place = Math.min(Math.max(2 * value - 1, 0), 1) * (stops.length - 1);
  const below = Math.min(Math.floor(place), stops.length - 2);
  const [r, g, b] = stops[below].map((low, i) => Math.round(low + (stops[below + 1][i] - low) * (place - below)));
  return { background: `rgb(${r},${g},${b})`, color: 0.3 * r + 0.59 * g + 0.11 * b > 140 ? "#14181c" : "#ffffff" };
}

export const pill = (value, palette) => h("span", { className: "pill", style: scoreStyle(value, palette) }, fixed(value));

export function colourBar(stops, low, high) {
  return h("span", { className: "key" }, low, h("i", { style: { background: `linear-gradient(90deg,${stops})` } }), high);
}
