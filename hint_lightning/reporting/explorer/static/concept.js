// Everything about the chosen concept: its scores, masks, neurons and curves.
import { pill, seriesColour } from "./colours.js";
import { VERDICTS } from "./compare.js";
import { fill, h, link, note, watcher } from "./dom.js";
import { lineChart } from "./lines.js";
import { partNotice } from "./messages.js";
import { crops, mask } from "./pictures.js";
import { associationLines, shareBar, signKey } from "./shares.js";
import { capital, count, fixed, headline, interval, known, percent, significant, story } from "./words.js";

export function conceptPanel(update) {
  const pick = (snapshot) => update({ snapshot });
  const [layers, turnover, f1] = [130, 110, 110].map((height) => lineChart({ height, pick }));
  const [now, measure] = [h("div"), h("h3")];
  const changed = watcher();
  const element = h(
    "div",
    { className: "concept-panel" },
    now,
    [measure, layers.element],
    [h("h3", {}, "Turnover of the top neurons by Shapley value"), turnover.element],
    [h("h3", {}, "The paper's F1, by layer"), f1.element],
  );

  function draw(scene) {
    const { concept, frame, pictures, palette } = scene;
    if (changed(concept, frame, pictures, palette, scene.snapshot)) {
      fill(now, heading(scene, update), !frame.problem && [scores(scene), masks(scene), neurons(scene, update), reliedOn(scene, update)]);
    }
    fill(measure, `${capital(scene.layer.measure)} by layer`);
    return Promise.all([
      layers.draw(scene, [concept], () => byLayer(scene, scene.layer.measure)),
      turnover.draw(scene, [concept], () => turnoverCurves(scene)),
      f1.draw(scene, [concept], () => byLayer(scene, "f1")),
    ]);
  }

  return { element, draw };
}

function heading({ concept, layer, frame, palette }, update) {
  const parents = concept.parents.map((name, i) => [i ? ", " : " · under ", link(name, () => update({ concept: name }))]);
  const classes = h("span", { title: concept.labels.slice(0, 40).map((label) => layer.classes[label]).join(", ") });
  classes.append(count(concept.labels.length, "class", "classes"));
  return [
    h("h2", {}, h("span", {}, concept.name), pill(headline(layer, frame.scores?.[concept.column]), palette)),
    note(classes, parents, ` · ${story(concept)}`),
    note(h("span", { className: `tag ${VERDICTS[concept.change.verdict] ?? ""}` }, concept.change.verdict), ` Over the run, ${concept.change.reason}.`),
  ];
}

function scores({ concept, layer, frame }) {
  const score = frame.scores[concept.column];
  const own = (part) => headline(layer, score, part);
  const verdict = h("span", { className: `tag ${own("beats_controls") ? "good" : ""}` }, own("beats_controls") ? "beaten" : "not beaten");
  const rows = [
    [capital(layer.measure), own(), `${fixed(own())} (${interval(own("low"), own("high"))})`],
    ["Among siblings", own("among_siblings"), fixed(own("among_siblings"))],
    ["Random groups", own("control_mean"), [`${fixed(own("control_mean"))}, p = ${fixed(own("p_value"))} `, verdict]],
    ["Images", own("images"), `${own("images")}, and ${own("other_images")} of other classes`],
    ["Selectivity", layer.measure === "readability" ? score.selectivity : NaN, `${fixed(score.selectivity)} (${interval(score.low, score.high)})`],
    ["F1", score.f1, `${fixed(score.f1)}; average precision ${fixed(score.average_precision)}`],
    ["Box accuracy", score.box_accuracy, `${percent(score.box_accuracy)}; pointing game ${percent(score.pointing_game)}`],
    ["Mask IoU", score.mask_iou, fixed(score.mask_iou)],
    ["Accuracy lost", score.accuracy_lost, `${percent(score.accuracy_lost)} without the top neurons by ${score.ablated_by}; random neurons ${percent(score.random_lost)}`],
  ];
  const entries = rows.filter(([, value]) => known(value)).map(([name, , text]) => [h("dt", {}, name), h("dd", {}, text)]);
  return [score.reason && note(`Some scores are undefined: ${score.reason}.`), h("dl", {}, entries)];
}

function masks(scene) {
  const { concept, pictures } = scene;
  const { gallery } = pictures;
  const figure = (name, image) => {
    const className = (gallery.holds?.[concept.column][image] ?? concept.labels.includes(gallery.labels[image])) ? "member" : "";
    return h("figure", { className, title: name }, mask(gallery, concept.column, image), h("figcaption", {}, name));
  };
  return [
    h("h3", {}, "Masks", h("small", {}, "on held-out images; those that hold it in bold")),
    partNotice(pictures, scene, "masks and crops"),
    gallery?.defined[concept.column]
      ? h("div", { className: "masks" }, gallery.names.map(figure))
      : !pictures.problem && note(gallery ? "This concept has no classifier here." : "This layer has no masks."),
  ];
}

function neurons({ concept, frame, pictures }, update) {
  const top = frame.top[concept.column];
  const row = (item) =>
    h(
      "button",
      { title: associationLines(concept, item).filter(Boolean).join("\n"), onclick: () => update({ neuron: item.neuron }) },
      h("span", { className: "name" }, String(item.neuron)),
      shareBar(item, top[0].share),
      h("span", { className: "crops" }, crops(pictures, item.neuron, 32)),
    );
  return top.length > 0 && [h("h3", {}, "Top by Shapley value", signKey()), h("div", { className: "shares neurons" }, top.map(row))];
}

function reliedOn({ concept, frame, pictures }, update) {
  const top = frame.relied_on?.[concept.column];
  const row = ([neuron, value]) =>
    h(
      "button",
      { title: `neuron ${neuron} · ${concept.name}\nreliance ${significant(value)}`, onclick: () => update({ neuron }) },
      h("span", { className: "name" }, String(neuron)),
      h("span", { className: "bar" }, h("i", { className: "for", style: { width: `${(100 * value) / top[0][1]}%` } })),
      h("span", { className: "number" }, fixed(value, 3)),
      h("span", { className: "crops" }, crops(pictures, neuron, 32)),
    );
  const absence = top ? "No neuron was seen to be relied on for it." : "This snapshot has no reliance, which needs the plain gradient of a head.";
  return [
    h("h3", {}, "Top by reliance", h("small", {}, "what the network uses, in logits")),
    top?.length ? h("div", { className: "shares relied-on" }, top.map(row)) : note(absence),
  ];
}

function byLayer({ overview, layer, concept, palette }, name) {
  const others = overview.layers.filter((other) => other !== layer && other.byName.has(concept.name));
  const series = [layer, ...others].map((item, index) => ({
    name: item.name,
    x: item.snapshots,
    y: item.curves[name][item.byName.get(concept.name).column],
    colour: seriesColour(palette, index),
  }));
  const at = ({ x, y }, row) => fixed(y[x.indexOf(layer.snapshots[row])], 3);
  return { series, lines: (row) => series.map((item) => `${item.name}: ${at(item, row)}`) };
}

function turnoverCurves({ layer, concept, palette }) {
  const [seen, noise] = ["turnover", "noise_turnover"].map((name) => layer.curves[name][concept.column]);
  return {
    series: [
      { name: "new since the snapshot before", x: layer.snapshots, y: seen, colour: palette.accent },
      { name: "from noise", x: layer.snapshots, y: noise, colour: palette.muted, dash: "dash" },
    ],
    range: [-0.04, 1.04],
    lines: (row) => [`${percent(seen[row])} are new`, `noise alone gives ${percent(noise[row])}`],
  };
}
