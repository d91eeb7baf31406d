// The page of a companion method: its scalars over the run, and one snapshot's pictures and tables.
import { seriesColour } from "./colours.js";
import { fill, h, note, table, watcher } from "./dom.js";
import { lineChart } from "./lines.js";
import { partNotice } from "./messages.js";
import { significant } from "./words.js";

const MOST_NAMES = 12;

const words = (tag) => tag.replace(/^[^/]*/, (group) => group.replaceAll("_", " "));

export function companionPage(update) {
  const [scalars, findings] = [h("div", { className: "scalars" }), h("div", { className: "findings" })];
  const [runChanged, reportChanged] = [watcher(), watcher()];
  const cards = new Map();

  function card(title) {
    if (!cards.has(title)) {
      const [chart, value] = [lineChart({ height: 130, left: 42, pick: (snapshot) => update({ snapshot }) }), h("b")];
      cards.set(title, { chart, value, element: h("section", {}, h("h3", {}, words(title), value), chart.element) });
    }
    return cards.get(title);
  }

  function draw(scene) {
    const { overview, report, snapshot } = scene;
    // Tags such as "auc/wing" and "auc/beak" share a chart.
    const groups = [...Map.groupBy(overview.scalars, ({ tag }) => tag.split("/")[0])];
    if (runChanged(overview)) fill(scalars, groups.map(([title]) => card(title).element));
    if (reportChanged(report, snapshot)) {
      fill(findings, partNotice(report, scene, "pictures and tables"), report.pictures?.map(figure), report.tables?.map(tableCard));
    }
    const drawn = groups.map(([title, members]) => {
      card(title).value.textContent = members.length === 1 ? significant(members[0].values[snapshot]) : "";
      return card(title).chart.draw(scene, [], () => curves(scene, members));
    });
    return Promise.all(drawn);
  }

  return { element: h("div", { className: "companion" }, findings, scalars), draw };
}

function curves({ stamps, palette }, members) {
  const x = stamps.map((_, snapshot) => snapshot);
  const series = members.map(({ tag, values }, index) => ({
    name: members.length <= MOST_NAMES && tag.split("/").slice(1).join("/"),
    x,
    y: values,
    colour: seriesColour(palette, index),
  }));
  const lines = (row) => members.slice(0, 2 * MOST_NAMES).map(({ tag, values }) => `${words(tag)}: ${significant(values[row])}`);
  return { series, lines };
}

function figure({ tag, caption, url }) {
  return h("figure", {}, h("h3", {}, words(tag)), h("img", { src: url, alt: words(tag) }), h("figcaption", {}, note(caption)));
}

function tableCard({ tag, caption, columns, rows }) {
  const body = rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))));
  return h("section", {}, h("h3", {}, words(tag)), table(columns, body), note(caption));
}
