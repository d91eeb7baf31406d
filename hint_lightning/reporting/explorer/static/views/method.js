// The page of a companion method: one snapshot's findings, pictures and tables, and its scalars over the run.

import { seriesColour } from "../charts/colours.js";
import { lineChart } from "../charts/lines.js";
import { methodName } from "../state/runs.js";
import { changeDetector, fill, h, note, table, tableRow } from "../ui/dom.js";
import { partNotice } from "../ui/messages.js";
import { methodGlossary, methodMeaning } from "../ui/method_glossary.js";
import { defined, withTerms } from "../ui/tooltips.js";
import { findingList, methodFindings, snapshotWarnings } from "../ui/warnings.js";
import { capital, significant } from "../ui/words.js";
import { patternGallery } from "./patterns.js";

const MOST_NAMES = 12;

/** A tag as a title. What follows a slash is a user's name, and keeps its underscores. */
const titleOf = (tag) => tag.replace(/^[^/]*/, (group) => group.replaceAll("_", " "));

export function methodPage(update) {
  const summary = h("div", { className: "summary" });
  const gallery = patternGallery(update);
  const exhibits = h("div", { className: "exhibits" });
  const scalars = h("div", { className: "scalars" });
  const runChanged = changeDetector();
  const snapshotChanged = changeDetector();
  const evidenceChanged = changeDetector();
  let cards = [];

  function draw(scene) {
    const { state, run, overview, report, snapshot } = scene;
    if (runChanged(overview)) {
      // Tags such as "auc/wing" and "auc/beak" share a chart.
      const groups = Map.groupBy(overview.scalars, ({ tag }) => tag.split("/")[0]);
      cards = [...groups].map(([tag, members]) => scalarCard(run, tag, members));
      fill(scalars, ...cards.map(({ element }) => element));
    }
    if (snapshotChanged(overview, report, snapshot)) {
      const findings = findingList(methodFindings(scene, update, snapshot));
      const warnings = findingList(snapshotWarnings(scene, update));
      const about = withTerms(methodGlossary(run.method).about ?? "");
      fill(summary, h("h2", {}, capital(methodName(run.method))), findings, warnings, note(about));
      const pictures = report.pictures?.map((picture) => pictureCard(run, picture));
      const tables = report.tables?.map((content) => tableCard(run, content));
      const withoutImages = report.why_no_images && note(report.why_no_images);
      fill(exhibits, partNotice(report, scene, "pictures and tables"), withoutImages, pictures, tables);
    }
    gallery.draw(scene);
    for (const { members, chart, value } of cards) {
      value.textContent = members.length === 1 ? significant(members[0].values[snapshot]) : "";
      chart.draw({ ...scene, at: snapshot }, [], () => scalarCurves(scene, members, update));
    }
    const evidence = [...exhibits.children].find((card) => card.dataset.tag === state.evidence);
    for (const card of exhibits.children) card.classList.toggle("chosen", card === evidence);
    if (evidenceChanged(run.key, state.evidence, state.asked)) evidence?.scrollIntoView({ block: "nearest" });
  }

  return { element: h("div", { className: "companion" }, summary, gallery.element, exhibits, scalars), draw };
}

function termOf({ method }, text) {
  const meaning = methodMeaning(method, text.split("/")[0]);
  return meaning ? defined(text, meaning) : text;
}

function scalarCard(run, tag, members) {
  const chart = lineChart({ label: titleOf(tag), height: 130, left: 48 });
  const value = h("b");
  const element = h("section", {}, h("h3", {}, termOf(run, titleOf(tag)), value), chart.element);
  return { members, chart, value, element };
}

function scalarCurves({ stamps, palette }, members, update) {
  const series = members.map(({ tag, values }, index) => ({
    name: members.length <= MOST_NAMES && tag.split("/").slice(1).join("/"),
    x: [...stamps.keys()],
    y: values,
    colour: seriesColour(palette, index),
  }));

  function lines(x) {
    const highest = members.toSorted((a, b) => b.values[x] - a.values[x]).slice(0, 2 * MOST_NAMES);
    return highest.map(({ tag, values }) => `${titleOf(tag)}: ${significant(values[x])}`);
  }

  return { series, lines, pick: (snapshot) => update({ snapshot }) };
}

function pictureCard(run, { tag, caption, url }) {
  const heading = h("h3", {}, termOf(run, titleOf(tag)));
  const picture = h("img", { src: url, alt: titleOf(tag) });
  return h("figure", { dataset: { tag } }, heading, picture, note(withTerms(caption)));
}

function tableCard(run, { tag, caption, columns, rows }) {
  const heading = h("h3", {}, termOf(run, titleOf(tag)));
  const head = columns.map((column) => termOf(run, column));
  const body = rows.map((cells) => tableRow(cells));
  return h("section", { dataset: { tag } }, heading, table(head, body), note(withTerms(caption)));
}
