// What happened to each layer as a whole. The sentences and verdicts are those of the closing text.

import { h, link, note, table, tableRow } from "../ui/dom.js";
import { term, verdict, withTerms } from "../ui/tooltips.js";
import { fixed, isKnown, percent } from "../ui/words.js";

/** A layer with the full analysis is a link to its concepts. */
export function wholeLayers({ overview }, update) {
  const { summary, layers } = overview;
  if (!summary) return null;
  const hasProbes = summary.layers.some(({ after }) => isKnown(after));
  const hasDeaths = summary.layers.some(({ died }) => died > 0);

  function row(change) {
    const isAnalysed = layers.some(({ name }) => name === change.name);
    const cells = [isAnalysed ? link(change.name, () => update({ layer: change.name, neuron: null })) : change.name];
    if (hasProbes) cells.push(scores(change), verdict("layer", change.verdict, change.reason));
    cells.push(fixed(change.similarity));
    if (hasDeaths) cells.push(String(change.died));
    return tableRow(cells);
  }

  const columns = ["layer"];
  if (hasProbes) columns.push(term(summary.measure === "accuracy" ? "probe accuracy" : "probe precision"), "verdict");
  columns.push(term("similarity"));
  if (hasDeaths) columns.push(term("neurons that died"));
  return h(
    "section",
    { className: "whole-layers" },
    h("p", { className: "finding" }, withTerms(summary.finding)),
    table(columns, summary.layers.map(row)),
    summary.remarks.map((remark) => note(withTerms(remark))),
  );
}

function scores({ before, after }) {
  return isKnown(before) ? `${percent(before, 1)} → ${percent(after, 1)}` : percent(after, 1);
}
