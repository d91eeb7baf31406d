// Everything about the chosen concept: its scores, masks, mistakes, neurons and curves.

import { pill, seriesColour } from "../charts/colours.js";
import { lineChart } from "../charts/lines.js";
import { changeDetector, fill, h, joined, link, note } from "../ui/dom.js";
import { controlsVerdict } from "../ui/glossary.js";
import { partNotice } from "../ui/messages.js";
import { mask } from "../ui/pictures.js";
import { explained, storyTerm, term, verdict, withTerms } from "../ui/tooltips.js";
import { capital, count, fixed, headline, interval, isKnown, percent } from "../ui/words.js";
import { confusedWith, mostWrong, topByReliance, topByShapley } from "./concept_lists.js";

const MOST_CLASSES = 40;
const OTHER_IMAGES = { classes: "of other classes", segments: "with other segments" };

export function conceptPanel(update) {
  const pick = (snapshot) => update({ snapshot });
  const [turnover, f1] = ["Turnover", "F1 by layer"].map((label) => lineChart({ label, height: 110 }));
  const now = h("div");
  const changed = changeDetector();
  const element = h(
    "div",
    { className: "concept-panel" },
    now,
    [h("h3", {}, h("span", {}, term("turnover", "Turnover"), " of the top neurons")), turnover.element],
    [h("h3", {}, h("span", {}, term("F1"), " by layer")), f1.element],
  );

  function draw(scene) {
    const { concept, frame, pictures, palette, snapshot } = scene;
    const isOfNeurons = ["matrix", "sankey", "reliance", "circuit"].includes(scene.view);
    if (changed(concept, frame, pictures, palette, snapshot, isOfNeurons)) {
      const errors = [confusedWith, mostWrong];
      const neurons = [topByShapley, topByReliance];
      const lists = isOfNeurons ? [...neurons, ...errors] : [...errors, ...neurons];
      const sections = frame.problem ? [] : [scores, masks, ...lists];
      fill(now, heading(scene, update), ...sections.map((section) => section(scene, update)));
    }
    turnover.draw({ ...scene, at: snapshot }, [concept], () => ({ ...turnoverCurves(scene), pick }));
    f1.draw({ ...scene, at: snapshot }, [concept], () => ({ ...f1Curves(scene), pick }));
  }

  return { element, draw };
}

function heading({ concept, layer, frame, palette }, update) {
  const parents = concept.parents.map((name) => link(name, () => update({ concept: name })));
  const { verdict: word, reason } = concept.change;
  return [
    h("h2", {}, h("span", {}, concept.name), pill(headline(layer, frame.scores?.[concept.column]), palette)),
    note(madeOf(layer, concept), parents.length > 0 && [" · under ", joined(parents)], " · ", storyTerm(concept)),
    note(verdict("change", word), ` Over the run, ${reason}.`),
  ];
}

function madeOf({ kind, classes }, { labels, is_model_labelled }) {
  if (is_model_labelled) return term("model-labelled", "model-labelled phrase");
  if (kind === "attributes" || kind === "segments") return term(kind, count(labels.length, kind.slice(0, -1)));
  const text = count(labels.length, "class", "classes");
  const names = labels.map((label) => classes[label]);
  const listed = names.length > MOST_CLASSES ? [...names.slice(0, MOST_CLASSES), "…"] : names;
  return explained(text, [text, listed.join(", ")]);
}

function scores({ concept, layer, frame }) {
  const score = frame.scores[concept.column];
  const main = (part) => headline(layer, score, part);
  const list = h("dl");

  function add(word, value, text = fixed(value)) {
    if (isKnown(value)) list.append(h("dt", {}, term(word, capital(word))), h("dd", {}, text));
  }

  const withInterval = (value, low, high) => `${fixed(value)} (${interval(low, high)})`;
  add(layer.measure, main(), withInterval(main(), main("low"), main("high")));
  add("among siblings", main("among_siblings"));
  if (layer.kind === "classes" || layer.kind === "segments") add("random groups", main(), randomGroups(layer, score));
  const others = OTHER_IMAGES[layer.kind] ?? "without it";
  add("images", main("images"), `${main("images")}, and ${main("other_images")} ${others}`);
  if (layer.measure === "readability") {
    add("selectivity", score.selectivity, withInterval(score.selectivity, score.low, score.high));
  }
  add("F1", score.f1, `${fixed(score.f1)}; average precision ${fixed(score.average_precision)}`);
  const pointing = `pointing game ${percent(score.pointing_game)}`;
  add("box accuracy", score.box_accuracy, `${percent(score.box_accuracy)}; ${pointing}`);
  add("mask IoU", score.mask_iou);
  const ablation = `without the top neurons by ${score.ablated_by}; random neurons ${percent(score.random_lost)}`;
  add("accuracy lost", score.accuracy_lost, `${percent(score.accuracy_lost)} ${ablation}`);
  return [score.reason && note(withTerms(`Some scores are undefined: ${score.reason}.`)), list];
}

function randomGroups(layer, score) {
  const word = controlsVerdict(layer, score);
  if (word === "not tested") return verdict("controls", word);
  const [mean, high, pValue] = ["control_mean", "control_high", "p_value"].map((part) => headline(layer, score, part));
  const reason = `p = ${fixed(pValue)}, after the correction for many concepts`;
  return [`${fixed(mean)}, up to ${fixed(high)} `, verdict("controls", word, reason)];
}

function masks(scene) {
  const { concept, pictures } = scene;
  const { gallery } = pictures;

  function figure(name, image) {
    const holds = gallery.holds?.[concept.column][image] ?? concept.labels.includes(gallery.labels[image]);
    const properties = { className: holds ? "member" : "", title: name };
    return h("figure", properties, mask(gallery, concept.column, image), h("figcaption", {}, name));
  }

  const top = [
    h("h3", {}, term("masks", "Masks"), h("small", {}, "images that hold it are in bold")),
    partNotice(pictures, scene, "masks, mistakes and crops"),
  ];
  if (pictures.problem) return top;
  if (!gallery) return [top, note(pictures.why_no_images ?? "This layer has no masks.")];
  if (!gallery.defined[concept.column]) return [top, note("This concept has no classifier here.")];
  return [top, h("div", { className: "masks" }, gallery.names.map(figure))];
}

function f1Curves({ overview, layer, concept, palette }) {
  const others = overview.layers.filter((other) => other !== layer && other.byName.has(concept.name));
  const series = [layer, ...others].map((item, index) => ({
    name: item.name,
    x: item.snapshots,
    y: item.curves.f1[item.byName.get(concept.name).column],
    colour: seriesColour(palette, index),
  }));
  return {
    series,
    lines: (snapshot) => series.map(({ name, x, y }) => `${name}: ${fixed(y[x.indexOf(snapshot)], 3)}`),
  };
}

function turnoverCurves({ layer, concept, palette }) {
  const [seen, noise] = ["turnover", "noise_turnover"].map((name) => layer.curves[name][concept.column]);
  const at = (values, snapshot) => percent(values[layer.snapshots.indexOf(snapshot)]);
  return {
    series: [
      { name: "new since the snapshot before", x: layer.snapshots, y: seen, colour: palette.accent },
      { name: "from noise", x: layer.snapshots, y: noise, colour: palette.muted, dash: "dash" },
    ],
    range: [-0.04, 1.04],
    lines: (snapshot) => [`new: ${at(seen, snapshot)}`, `from noise alone: ${at(noise, snapshot)}`],
  };
}
