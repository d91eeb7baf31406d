// The gallery of a layer's patterns: all of them, or those by which one class is recognised.

import { byName } from "../state/runs.js";
import { changeDetector, fill, h, joined, link, menu, note, shortened, svg } from "../ui/dom.js";
import { methodMeaning } from "../ui/method_glossary.js";
import { defined, explained, withTooltip } from "../ui/tooltips.js";
import { fixed, isKnown, percent, significant } from "../ui/words.js";

const FIRST_SHOWN = 48;
const CURVE = { width: 96, height: 26, margin: 3 };

const term = (word, text = word) => defined(word, methodMeaning("patterns", word), text);
const gainOf = (values) => (isKnown(values[0]) && isKnown(values.at(-1)) ? values.at(-1) - values[0] : -1e9);
const ORDERS = {
  agreement: { text: "by agreement", value: ({ index }) => -index },
  share: { text: "by share", value: ({ share }) => share },
  gain: { text: "by gain in readability", value: ({ readability }) => gainOf(readability), needsCurves: true },
  push: { text: "by gain in push", value: ({ push }) => gainOf(push), needsCurves: true },
};

export function patternGallery(update) {
  const layers = menu("Layer", (layer) => update({ layer }));
  const classes = menu("Class", (concept) => update({ concept: concept || null }));
  const orders = menu("Order", (patternOrder) => update({ patternOrder }));
  const controls = h("div", { className: "controls" }, layers.element, classes.element, orders.element);
  const body = h("div");
  const element = h("div", { className: "gallery" }, controls, body);
  const changed = changeDetector();

  function draw({ state, report }) {
    const { galleries } = report;
    element.hidden = !galleries;
    if (!galleries || !changed(galleries, state.layer, state.concept, state.patternOrder, state.opened)) return;
    const gallery = galleries.find(({ layer }) => layer === state.layer) ?? galleries.at(-1);
    const label = gallery.by_class ? gallery.classes.indexOf(state.concept) : -1;
    const offered = Object.keys(ORDERS).filter((key) => gallery.epochs || !ORDERS[key].needsCurves);
    const order = offered.includes(state.patternOrder) ? state.patternOrder : "agreement";
    const names = gallery.classes.toSorted(byName).map((name) => [name, name]);
    layers.set(
      galleries.map(({ layer }) => [layer, layer]),
      gallery.layer,
    );
    classes.set([["", "all patterns"], ...names], label < 0 ? "" : state.concept);
    orders.set(
      offered.map((key) => [key, ORDERS[key].text]),
      order,
    );
    classes.element.hidden = !gallery.by_class;
    orders.element.hidden = label >= 0;
    body.style.setProperty("--sheet", gallery.sheet ? `url(${gallery.sheet.src})` : "none");
    fill(body, label < 0 ? allPatterns(gallery, order, state, update) : classPatterns(gallery, label, update));
  }

  return { element, draw };
}

function allPatterns(gallery, order, state, update) {
  const sorted = gallery.patterns.toSorted((a, b) => ORDERS[order].value(b) - ORDERS[order].value(a));
  const [shown, more] = shortened(sorted, FIRST_SHOWN, "patterns", state, update);
  const best = (pattern) => crops(gallery, pattern, [...pattern.examples.keys()].slice(0, gallery.best));
  const cards = shown.map((pattern) => card(gallery, pattern, best(pattern), update));
  const whyNoCurves = !gallery.epochs && note("Curves through training are drawn for the last snapshot's patterns.");
  return [whyNoCurves, h("div", { className: "cards" }, cards), more];
}

function classPatterns(gallery, label, update) {
  const name = gallery.classes[label];
  const cards = gallery.by_class[label].map(([index, push]) => {
    const pattern = gallery.patterns[index];
    const slots = [...pattern.examples.keys()];
    const row = (title, chosen) => [
      h("div", { className: "row-title" }, title),
      chosen.length ? crops(gallery, pattern, chosen.slice(0, gallery.best)) : note("None among its best examples."),
    ];
    const own = slots.filter((slot) => pattern.examples[slot][1] === label);
    const others = slots.filter((slot) => !own.includes(slot));
    const hasLabels = pattern.examples.some(([, own]) => own !== null);
    const rows = hasLabels ? [row(`In ${name}`, own), row("In other classes", others)] : row("Examples", slots);
    const pushed = h("div", {}, term("push", "Pushes"), ` ${name} by `, h("b", {}, significant(push, 2)));
    return card(gallery, pattern, [pushed, rows], update);
  });
  return [
    h("h3", {}, `What ${name} is recognised by`),
    note("Look at the other classes. A pattern that shows the same thing there, and not the object, is a shortcut."),
    cards.length ? h("div", { className: "cards" }, cards) : note("No pattern pushes this class."),
  ];
}

function card(gallery, pattern, pictures, update) {
  const { index, name, agreement, share, neurons, pushed } = pattern;
  const doubt = isKnown(agreement) ? "no better than random cells" : "agreement unknown";
  const tag = !pattern.is_firm && explained(doubt, ["Not firm", methodMeaning("patterns", "firm")], "tag");
  const pushLink = ([label]) => link(gallery.classes[label], () => update({ concept: gallery.classes[label] }));
  return h(
    "section",
    { className: pattern.is_firm ? "pattern" : "pattern loose", dataset: { index } },
    h("h3", {}, h("span", {}, `Pattern ${index}`, name && h("span", { className: "name" }, ` ${name}`)), tag),
    pictures,
    h("div", {}, term("agreement", "Agreement"), ` ${fixed(agreement)} · ${percent(share, 1)} of the cells`),
    pushed.length > 0 && h("div", {}, term("push", "Pushes"), " ", joined(pushed.map(pushLink))),
    h("div", {}, term("neurons", "Neurons"), ` ${neurons.join(", ")}`),
    pattern.readability && curve(gallery, pattern),
  );
}

function crops(gallery, pattern, slots) {
  if (!gallery.sheet) return null;
  const rows = gallery.patterns.length;
  const crop = (slot) => {
    const [image, label] = pattern.examples[slot];
    const style = {
      backgroundSize: `${100 * gallery.slots}% ${100 * rows}%`,
      backgroundPosition: `${(100 * slot) / (gallery.slots - 1)}% ${(100 * pattern.index) / (rows - 1)}%`,
    };
    const isNamed = label !== null && gallery.classes[label] && !gallery.classes[label].startsWith("output ");
    const lines = [
      `Image ${image} of the loader`,
      label !== null && (isNamed ? gallery.classes[label] : `label ${label}`),
    ];
    const element = h("span", { className: "crop", role: "img", ariaLabel: lines.filter(Boolean).join(", "), style });
    return withTooltip(element, () => lines);
  };
  return h("div", { className: "examples" }, slots.map(crop));
}

function curve({ epochs }, { readability, push }) {
  const known = [...readability.keys()].filter((row) => isKnown(readability[row]));
  if (known.length < 2) return h("div", {}, term("readability", "Readability"), " unknown: too few cells to follow");
  const { width, height, margin } = CURVE;
  const span = epochs.at(-1) - epochs[0];
  const isByEpoch = span > 0 && new Set(epochs).size === epochs.length;
  const along = (row) => (isByEpoch ? (epochs[row] - epochs[0]) / span : row / (epochs.length - 1));
  const point = (row) => [
    margin + (width - 2 * margin) * along(row),
    margin + (height - 2 * margin) * (1 - readability[row]),
  ];
  const picture = svg("svg", { width, height }, svg("polyline", { points: known.map(point).join(" ") }));
  const line = (row) => {
    const pushed = isKnown(push[row]) ? `, push ${significant(push[row], 2)}` : "";
    return `Epoch ${epochs[row]}: ${fixed(readability[row])}${pushed}`;
  };
  const holder = h(
    "span",
    { className: "curve", tabIndex: 0, role: "img", ariaLabel: "Readability by epoch" },
    picture,
  );
  const ends = ` ${fixed(readability[known[0]])} to ${fixed(readability[known.at(-1)])}`;
  const words = h("span", {}, term("readability", "Readability"), ends);
  return h(
    "div",
    { className: "through" },
    words,
    withTooltip(holder, () => ["Through training", ...known.map(line)]),
  );
}
