// What a concept can be read from, set against what the network uses for it: a dot for each neuron, and a table.

import { chartArea, indexOfLeast } from "../charts/area.js";
import { rangeOf, valueTicks } from "../charts/axes.js";
import { changeDetector, fill, h, link, note, svg, table, tableRow } from "../ui/dom.js";
import { partNotice, whyNoReliance } from "../ui/messages.js";
import { association, associationLines, bar, nameText, relianceOf, shareBar } from "../ui/neurons.js";
import { term, verdict } from "../ui/tooltips.js";
import { fixed, isKnown, percent, significant } from "../ui/words.js";

const HEIGHT = 270;
const LEFT = 52;
const RIGHT = 30;
const TOP = 22;
const BOTTOM = 38;
const REACH = 14;
const GROUPS = { both: "top ten by both", accent: "top ten by Shapley value", rival: "top ten by reliance" };

export function relianceView(update) {
  const picture = svg("svg", { width: "100%", height: HEIGHT });
  const area = chartArea("Shapley value against reliance", picture);
  const above = h("div");
  const below = h("div");
  const changed = changeDetector();

  function draw(scene) {
    const { state, layer, concept, matrix, reliance, palette } = scene;
    if (!changed(concept, scene.frame, matrix, reliance, palette, state.neuron, scene.snapshot, above.clientWidth))
      return;
    const isWhole = reliance?.values && matrix.shares && scene.frame.top && reliance.snapshot === matrix.snapshot;
    const dots = isWhole ? dotsOf(scene) : [];
    area.element.hidden = !dots.length;
    const { onset } = concept;
    const orderText = onset.verdict === "unknown" ? "order unknown" : onset.verdict;
    const order = layer.has_reliance && verdict("onset", onset.verdict, onset.reason, orderText);
    fill(above, h("h2", {}, h("span", {}, `${concept.name}: readable against relied on`), order), intro(scene, dots));
    fill(below, dots.length > 0 && [key(palette), topTable(scene, dots, update)]);
    if (!dots.length) return;

    fill(picture, scatter(scene, dots, above.clientWidth));
    area.startAt(dots.findIndex(({ neuron }) => neuron === state.neuron));
    area.offer({
      count: dots.length,
      find(x, y) {
        const distances = dots.map((dot) => Math.hypot(dot.x - x, dot.y - y));
        const nearest = indexOfLeast(distances);
        return distances[nearest] < REACH ? nearest : -1;
      },
      box: (item) => [dots[item].x - 6, dots[item].y - 6, 12, 12],
      lines: (item) => associationLines(scene, concept, dots[item]),
      pick: (item) => update({ neuron: dots[item].neuron }),
    });
  }

  return { element: h("div", { className: "reliance" }, above, area.element, below), draw };
}

function intro(scene, dots) {
  const { layer, matrix, reliance } = scene;
  if (!layer.has_reliance) return note("This layer has no reliance. ", whyNoReliance(layer));
  if (reliance.problem || matrix.problem) return partNotice(reliance.problem ? reliance : matrix, scene, "reliance");
  if (reliance.snapshot !== matrix.snapshot) return note("To stay small, this file lacks this snapshot's reliance.");
  if (!dots.length) return note("This concept lacks images of its own, or others, so it has no reliance here.");
  const shared = dots.filter(({ group }) => group === "both").length;
  const number = `${shared || "none"} ${shared === 1 ? "is" : "are"}`;
  const text = `, ${number} also among the ten that the network uses most for it, by `;
  return [
    partNotice(reliance, scene, "reliance"),
    h(
      "p",
      { className: "answer" },
      "Of the ten neurons that it is best read from, by ",
      term("Shapley value"),
      text,
      term("reliance"),
      ".",
    ),
  ];
}

/** Every neuron with both values. The top ones come first, and have a `group`. */
function dotsOf(scene) {
  const { concept, matrix } = scene;
  const all = matrix.neurons.map((neuron) => ({
    ...association(scene, concept, neuron),
    used: relianceOf(scene, concept, neuron),
  }));
  const dots = all.filter(({ share, used }) => isKnown(share) && isKnown(used));
  const readable = topTen(dots, "share");
  const used = topTen(dots, "used");
  for (const dot of used) dot.group = "rival";
  for (const dot of readable) dot.group = used.has(dot) ? "both" : "accent";

  const groups = [...Object.keys(GROUPS), undefined];
  const byGroup = (a, b) => groups.indexOf(a.group) - groups.indexOf(b.group);
  const byValue = (a, b) => (a.group === "rival" ? b.used - a.used : b.share - a.share);
  return dots.sort((a, b) => byGroup(a, b) || byValue(a, b));
}

function topTen(dots, field) {
  const positive = dots.filter((dot) => dot[field] > 0);
  positive.sort((a, b) => b[field] - a[field]);
  return new Set(positive.slice(0, 10));
}

function scatter({ state, palette }, dots, width) {
  const shares = [0, rangeOf(dots.map((dot) => dot.share))[1]];
  const uses = rangeOf([0, ...dots.map((dot) => dot.used)]);
  const across = (share) => LEFT + ((width - LEFT - RIGHT) * share) / shares[1];
  const up = (used) => TOP + ((HEIGHT - TOP - BOTTOM) * (uses[1] - used)) / (uses[1] - uses[0]);
  for (const dot of dots) Object.assign(dot, { x: across(dot.share), y: up(dot.used) });
  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  const rule = (value) => [
    svg("line", { class: value ? "rule" : "level", x1: LEFT, x2: width - RIGHT, y1: up(value), y2: up(value) }),
    text(LEFT - 6, up(value) + 4, "end", significant(value)),
  ];
  const top = dots.filter((dot) => dot.group);
  const rest = dots.filter((dot) => !dot.group);
  const labelled = [];
  const label = (dot) => {
    const isInTheWay = (other) =>
      other !== dot && other.x > dot.x - 1 && other.x < dot.x + 32 && Math.abs(other.y - dot.y) < 10;
    const isTaken = (other) => Math.abs(other.x - dot.x) < 30 && Math.abs(other.y - dot.y) < 11;
    if (top.some(isInTheWay) || labelled.some(isTaken)) return null;
    labelled.push(dot);
    return text(dot.x + 7, dot.y + 4, "start", String(dot.neuron));
  };
  const chosen = dots.find(({ neuron }) => neuron === state.neuron);
  return [
    valueTicks(uses, 6).map(rule),
    valueTicks(shares, 7).map((share) =>
      text(across(share), HEIGHT - BOTTOM + 14, "middle", `${significant(100 * share)}%`),
    ),
    text(0, 11, "start", "↑ reliance, in logits"),
    text(width - RIGHT, HEIGHT - 5, "end", "share of the Shapley value →"),
    svg("path", { class: "dots", d: rest.map(({ x, y }) => `M${x.toFixed(1)} ${y.toFixed(1)}h0`).join("") }),
    top.map(({ x, y, group }) => svg("circle", { cx: x, cy: y, r: 4.5, fill: palette[group] })),
    top.map(label),
    chosen &&
      svg("circle", { cx: chosen.x, cy: chosen.y, r: 7.5, fill: "none", stroke: palette.ink, "stroke-width": 1.5 }),
  ];
}

const swatch = (colour) => h("i", { className: "dot", style: { background: colour } });

function key(palette) {
  const entry = ([group, words]) => h("span", { className: "key" }, swatch(palette[group]), words);
  return h("div", { className: "legend" }, Object.entries(GROUPS).map(entry));
}

function topTable({ state, frame, palette }, dots, update) {
  const top = dots.filter((dot) => dot.group);
  const [share, used] = ["share", "used"].map((field) => Math.max(...top.map((dot) => dot[field])));
  const cell = (...contents) => h("div", {}, contents);
  const number = (text) => h("span", { className: "number" }, text);

  function row(dot) {
    const { neuron } = dot;
    const open = link(String(neuron), () => update({ neuron }));
    const cells = [
      cell(swatch(palette[dot.group]), open, nameText(frame.names, neuron)),
      cell(shareBar(dot, share), number(percent(dot.share, 1))),
      cell(bar(Math.max(0, dot.used) / used, "used"), number(fixed(dot.used, 3))),
    ];
    return tableRow(cells, neuron === state.neuron);
  }

  const columns = [term("neuron"), term("Shapley value"), [term("reliance"), ", in ", term("logit", "logits")]];
  return table(columns, top.map(row), "top-table");
}
