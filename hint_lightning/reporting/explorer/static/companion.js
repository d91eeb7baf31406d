// The page of a companion method: its findings, one snapshot's pictures and tables, and its scalars over the run.
import { seriesColour } from "./colours.js";
import { meaning } from "./companion_glossary.js";
import { fill, h, note, table, watcher } from "./dom.js";
import { lineChart } from "./lines.js";
import { partNotice } from "./messages.js";
import { methodName } from "./runs.js";
import { explained } from "./terms.js";
import { findingList, methodFindings, snapshotWarnings } from "./warnings.js";
import { capital, significant } from "./words.js";

const MOST_NAMES = 12;

const words = (tag) => tag.replace(/^[^/]*/, (group) => group.replaceAll("_", " "));

export function companionPage(update) {
  const [summary, scalars] = [h("div", { className: "summary" }), h("div", { className: "scalars" })];
  const exhibits = h("div", { className: "exhibits" });
  const [runChanged, reportChanged, evidenceChanged] = [watcher(), watcher(), watcher()];
  let cards = [];

  function card({ run }, [title, members]) {
    const [chart, value] = [lineChart({ label: words(title), height: 130, left: 48 }), h("b")];
    const element = h("section", {}, h("h3", {}, termOf(run, words(title)), value), chart.element);
    return { members, chart, value, element };
  }

  function draw(scene) {
    const { state, run, overview, report, snapshot } = scene;
    if (runChanged(overview)) {
      // Tags such as "auc/wing" and "auc/beak" share a chart.
      cards = [...Map.groupBy(overview.scalars, ({ tag }) => tag.split("/")[0])].map((group) => card(scene, group));
      fill(
        scalars,
        cards.map(({ element }) => element),
      );
      const found = [...methodFindings(scene, update), ...snapshotWarnings(scene, update)];
      fill(
        summary,
        h("h2", {}, capital(methodName(run.method))),
        note(meaning(run.method, "about")),
        findingList(found),
      );
    }
    if (reportChanged(report, snapshot)) {
      const shown = [report.pictures?.map((one) => figure(run, one)), report.tables?.map((one) => tableCard(run, one))];
      fill(exhibits, partNotice(report, scene, "pictures and tables"), shown);
    }
    for (const { members, chart, value } of cards) {
      value.textContent = members.length === 1 ? significant(members[0].values[snapshot]) : "";
      chart.draw({ ...scene, at: snapshot }, [], () => curves(scene, members, update));
    }
    const isEvidence = (own) => own.dataset.tag === state.evidence;
    for (const own of exhibits.children) own.classList.toggle("chosen", isEvidence(own));
    const isNew = evidenceChanged(run.key, state.evidence, state.asked);
    if (isNew) [...exhibits.children].find(isEvidence)?.scrollIntoView({ block: "nearest" });
  }

  return { element: h("div", { className: "companion" }, summary, exhibits, scalars), draw };
}

function termOf({ method }, text) {
  const found = meaning(method, text.split("/")[0]);
  return found ? explained(text, [capital(text), found]) : text;
}

function curves({ stamps, palette }, members, update) {
  const series = members.map(({ tag, values }, index) => ({
    name: members.length <= MOST_NAMES && tag.split("/").slice(1).join("/"),
    x: [...stamps.keys()],
    y: values,
    colour: seriesColour(palette, index),
  }));
  const highest = (x) => members.toSorted((a, b) => b.values[x] - a.values[x]).slice(0, 2 * MOST_NAMES);
  return {
    series,
    lines: (x) => highest(x).map(({ tag, values }) => `${words(tag)}: ${significant(values[x])}`),
    pick: (snapshot) => update({ snapshot }),
  };
}

function figure(run, { tag, caption, url }) {
  const picture = h("img", { src: url, alt: words(tag) });
  return h("figure", { dataset: { tag } }, h("h3", {}, termOf(run, words(tag))), picture, note(caption));
}

function tableCard(run, { tag, caption, columns, rows }) {
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  const head = columns.map((column) => termOf(run, column));
  return h("section", { dataset: { tag } }, h("h3", {}, termOf(run, words(tag))), table(head, body), note(caption));
}
