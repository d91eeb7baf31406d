// Everything about the chosen concept: its scores, masks, mistakes, neurons and curves.
import { pill, seriesColour } from "./colours.js";
import { fill, h, joined, link, note, watcher } from "./dom.js";
import { lineChart } from "./lines.js";
import { partNotice } from "./messages.js";
import { confusedWith, mostWrong } from "./mistakes.js";
import { mask } from "./pictures.js";
import { explained, storyTerm, term, verdict } from "./terms.js";
import { topByReliance, topByShapley } from "./top_neurons.js";
import { capital, count, fixed, headline, interval, known, percent } from "./words.js";

export function conceptPanel(update) {
  const pick = (snapshot) => update({ snapshot });
  const [turnover, f1] = ["Turnover", "F1 by layer"].map((label) => lineChart({ label, height: 110 }));
  const now = h("div");
  const changed = watcher();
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
      const [errors, neurons] = [
        [confusedWith, mostWrong],
        [topByShapley, topByReliance],
      ];
      const parts = [scores, masks, ...(isOfNeurons ? [...neurons, ...errors] : [...errors, ...neurons])];
      fill(now, heading(scene, update), !frame.problem && parts.map((part) => part(scene, update)));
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
  const [text, names] = [count(labels.length, "class", "classes"), labels.map((label) => classes[label])];
  return explained(text, [text, names.slice(0, 40).join(", ") + (names.length > 40 ? ", …" : "")]);
}

function scores({ concept, layer, frame }) {
  const score = frame.scores[concept.column];
  const own = (part) => headline(layer, score, part);
  const controls = verdict("controls", own("beats_controls") ? "beaten" : "not beaten", `p = ${fixed(own("p_value"))}`);
  const others = { classes: "of other classes", segments: "with other segments" }[layer.kind] ?? "without it";
  const ablation = `without the top neurons by ${score.ablated_by}; random neurons ${percent(score.random_lost)}`;
  const rows = [
    [layer.measure, own(), `${fixed(own())} (${interval(own("low"), own("high"))})`],
    ["among siblings", own("among_siblings"), fixed(own("among_siblings"))],
    ["random groups", own("control_mean"), [`${fixed(own("control_mean"))} `, controls]],
    ["images", own("images"), `${own("images")}, and ${own("other_images")} ${others}`],
    layer.measure === "readability" && [
      "selectivity",
      score.selectivity,
      `${fixed(score.selectivity)} (${interval(score.low, score.high)})`,
    ],
    ["F1", score.f1, `${fixed(score.f1)}; average precision ${fixed(score.average_precision)}`],
    [
      "box accuracy",
      score.box_accuracy,
      `${percent(score.box_accuracy)}; pointing game ${percent(score.pointing_game)}`,
    ],
    ["mask IoU", score.mask_iou, fixed(score.mask_iou)],
    ["accuracy lost", score.accuracy_lost, `${percent(score.accuracy_lost)} ${ablation}`],
  ];
  const entry = ([word, , text]) => [h("dt", {}, term(word, capital(word))), h("dd", {}, text)];
  const entries = rows.filter((row) => row && known(row[1])).map(entry);
  return [score.reason && note(`Some scores are undefined: ${score.reason}.`), h("dl", {}, entries)];
}

function masks(scene) {
  const { concept, pictures } = scene;
  const { gallery } = pictures;
  const figure = (name, image) => {
    const holds = gallery.holds?.[concept.column][image] ?? concept.labels.includes(gallery.labels[image]);
    const own = { className: holds ? "member" : "", title: name };
    return h("figure", own, mask(gallery, concept.column, image), h("figcaption", {}, name));
  };
  return [
    h("h3", {}, term("masks", "Masks"), h("small", {}, "images that hold it are in bold")),
    partNotice(pictures, scene, "masks, mistakes and crops"),
    gallery?.defined[concept.column]
      ? h("div", { className: "masks" }, gallery.names.map(figure))
      : !pictures.problem && note(gallery ? "This concept has no classifier here." : "This layer has no masks."),
  ];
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
