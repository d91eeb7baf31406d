// Two runs, or two groups of seeds, by concept. Neurons are never compared: their indices mean nothing across runs.

import { scoreRange } from "../charts/axes.js";
import { pill, scoreStyle } from "../charts/colours.js";
import { cutNote, firstRows } from "../charts/heat_map.js";
import { levelsOf, lineChart } from "../charts/lines.js";
import { sideCurves } from "../state/sides.js";
import { changeDetector, fill, h, link, note, problem, table, tableRow } from "../ui/dom.js";
import { VERDICTS } from "../ui/glossary.js";
import { storyTerm, term, verdict } from "../ui/tooltips.js";
import { count, fixed, interval, isKnown, listMoments } from "../ui/words.js";
import { sideChoice } from "./side_choice.js";

const LETTERS = ["A", "B"];

export function compareView(update) {
  const choice = sideChoice(update);
  const chart = lineChart({ label: "Both sides over time", height: 180, left: 92 });
  const titles = h("div", { className: "sides" });
  const answer = h("div");
  const heading = h("h2");
  const body = h("div");
  const sidesChanged = changeDetector();
  const changed = changeDetector();
  let curves = null;

  function draw(scene) {
    const { compared, concept, palette, stamps, snapshot } = scene;
    choice.draw(scene);
    const sides = compared.sides.map((side) => side.filter(({ layer }) => layer));
    const contents = compared.sides.flat().flatMap(({ overview, layer }) => [overview, layer]);
    const absences = compared.absences.join();
    if (sidesChanged(sides[0].length, palette, compared.place.by, absences, ...contents)) {
      curves = sides.every((side) => side.length) ? sideCurves(sides) : null;
      const lines = compared.sides.map((side, index) => side.length > 0 && sideTitle(scene, side, index));
      fill(titles, lines, cautions(compared, curves));
    }
    chart.element.hidden = !curves;
    heading.hidden = !curves;
    if (changed(curves, scene.rows, compared.verdicts, concept, absences)) {
      fill(answer, curves && summary(compared));
      fill(heading, h("span", {}, concept.name));
      fill(body, curves ? verdictTable(scene, sides, curves, update) : nothingToCompare(compared));
    }
    if (!curves) return;
    const hasCursor = compared.place.by !== "seeds" && !stamps[snapshot].is_apart;
    const at = hasCursor ? curves.timeOf(stamps[snapshot]) : null;
    chart.draw({ axis: curves.axis, at, palette }, [concept], () => bothCurves(scene, sides, curves));
  }

  const element = h("div", { className: "compare" }, choice.element, titles, answer, heading, chart.element, body);
  return { element, draw };
}

const colourOf = (palette, side) => (side ? palette.rival : palette.accent);

function nothingToCompare({ place, absences }) {
  if (absences.length) return null;
  if (place.by === "seeds") return note("Each group needs a run with this layer.");
  return note("There is no other run or layer to compare with.");
}

function sideTitle({ palette, compared }, side, index) {
  const names = side.map(({ run }) => run.name).join(", ");
  let text = `${names} · ${side[0].layer?.name ?? "–"}`;
  if (compared.place.by === "seeds") text = `${count(side.length, "seed")}: ${names}`;
  const letter = h("b", { style: { color: colourOf(palette, index) } }, LETTERS[index]);
  return h("p", { className: "side" }, letter, ` ${text}`);
}

/** What is missing from either side. The page's own run has its messages above. */
function cautions({ sides, place, absences }, curves) {
  const texts = [...absences];
  const members = place.by === "seeds" ? sides.flat() : sides[1].filter(({ run }) => run !== sides[0][0].run);
  for (const member of members) texts.push(...problemsOf(member).map((text) => `${member.run.name}: ${text}`));
  const elements = texts.map((text) => problem(text));
  if (curves?.ends.length > 1) {
    const first = curves.axis.name(curves.ends[0]);
    const last = curves.axis.name(curves.ends.at(-1));
    elements.push(note(`The runs end between ${first} and ${last}. Verdicts compare each run's last snapshot.`));
  }
  return elements;
}

function problemsOf({ overview, layer }) {
  if (overview.problem) return [overview.problem];
  const texts = [...overview.problems];
  const failed = overview.stamps.filter((stamp) => stamp.failure && !stamp.is_damaged);
  if (failed.length) texts.push(`${count(failed.length, "snapshot")} failed (${listMoments(failed)}).`);
  if (!layer) texts.push("It lacks this layer, so it is left out.");
  return texts;
}

/** The verdicts on all concepts in a few sentences. Those that are unknown come with their causes. */
function summary({ verdicts, place }) {
  const { concepts = [] } = verdicts;
  if (!concepts.length) return null;
  const number = (isMeant) => concepts.filter(isMeant).length || "none";
  const total = count(concepts.length, "concept");
  const unknown = concepts.filter(({ strength, verdict }) => (strength ?? verdict) === "unknown");
  const sentences = [];

  if (unknown.length < concepts.length && place.by === "seeds") {
    const [higherA, higherB] = LETTERS.map((letter) => number(({ best }) => best === letter));
    const alike = number(({ verdict }) => verdict === "alike");
    sentences.push(`Of ${total}, A ends higher in ${higherA}, B in ${higherB}, and they end alike in ${alike}.`);
  } else if (unknown.length < concepts.length) {
    const ending = (word) => number(({ strength }) => strength === word);
    const [earlier, later] = ["earlier", "later"].map((word) => number(({ timing }) => timing === word));
    sentences.push(
      `Of ${total}, B ends stronger in ${ending("stronger")}, weaker in ${ending("weaker")},`,
      `and alike in ${ending("alike")}. It was seen to learn ${earlier} earlier and ${later} later.`,
    );
  }
  for (const [cause, group] of Map.groupBy(unknown, (concept) => concept.cause)) {
    const which =
      group.length === concepts.length && group.length > 1 ? `all ${total}` : count(group.length, "concept");
    sentences.push(`The verdict is unknown for ${which}: ${cause}.`);
  }
  return h("p", { className: "answer" }, sentences.join(" "));
}

function bothCurves({ overview, concept, palette }, sides, { curve, measure }) {
  const both = sides.map((_, side) => curve(side, concept.name));
  const series = both.flatMap(({ x, y, low, high }, side) => {
    const colour = colourOf(palette, side);
    const spread = sides[side].length > 1 ? "lowest to highest seed" : term("95% interval");
    return [
      { name: `${LETTERS[side]}: ${measure}`, x, y, colour },
      { name: spread, x, y: high, low, colour },
    ];
  });

  function line({ x, y, low, high }, side, time) {
    const row = x.indexOf(time);
    if (!isKnown(y[row])) return `${LETTERS[side]}: not measured`;
    const ends = isKnown(low[row]) ? ` (${interval(low[row], high[row])})` : "";
    return `${LETTERS[side]}: ${fixed(y[row], 3)}${ends}`;
  }

  return {
    series,
    range: scoreRange(both.flatMap(({ y, low }) => [...y, ...low])),
    levels: levelsOf(overview),
    lines: (time) => both.map((one, side) => line(one, side, time)),
  };
}

function verdictTable(scene, sides, curves, update) {
  const { compared, layer, palette } = scene;
  const isShared = ({ name }) => sides.every((side) => side.some((member) => member.layer.byName.has(name)));
  const lacking = layer.concepts.filter((concept) => !isShared(concept)).length;
  if (lacking === layer.concepts.length) return note("These runs share no concept.");
  const verdicts = new Map((compared.verdicts.concepts ?? []).map((item) => [item.name, item]));

  function course(curve, side, name) {
    const story = compared.place.by !== "seeds" && h("small", {}, storyTerm(sides[side][0].layer.byName.get(name)));
    return h("div", { className: "course" }, strip(curve, curves.axis, palette), pill(curve.last, palette), story);
  }

  function row({ concept, depth }) {
    const { name } = concept;
    const both = sides.map((_, side) => curves.curve(side, name));
    const label = link(name, () => update({ concept: name, neuron: null }));
    label.style.paddingLeft = `${6 * Math.min(depth, 6)}px`;
    const courses = both.map((curve, side) => course(curve, side, name));
    const tags = verdicts.has(name) && verdictTags(verdicts.get(name), both);
    return tableRow([label, ...courses, tags], concept === scene.concept);
  }

  const shared = scene.rows.filter(({ concept }) => isShared(concept));
  const leftOut = `${count(lacking, "concept")} of this run cannot be compared, as one side did not analyse them.`;
  return [
    compared.verdicts.problem && problem(compared.verdicts.problem),
    table(["concept", ...LETTERS, "B against A"], firstRows(shared).map(row), "verdicts"),
    cutNote(shared),
    lacking > 0 && note(leftOut),
    note("Strips show ", term(curves.measure), " over time, on the chart's scale, and end in its last value."),
  ];
}

function verdictTags({ timing, strength, verdict: word, best, reason }, curves) {
  if (curves.some(({ last }) => !isKnown(last))) return verdict("strength", "not measured");
  if (word) return verdict("seeds", word, reason, best ? `${best} is higher` : word);
  const grounds = reason.replace("this run:", "A:").replace("the other:", "B:");
  const isNews = Object.hasOwn(VERDICTS.timing, timing);
  return [isNews && verdict("timing", timing, grounds), verdict("strength", strength, grounds)];
}

/** A side that ends sooner has a shorter strip. */
function strip({ x, y }, axis, palette) {
  const end = (time) => `${100 * axis.place(time + axis.cell / 2)}%`;
  const stops = [
    `transparent ${end((x[0] ?? 0) - axis.cell)}`,
    ...x.map((time, row) => `${scoreStyle(y[row], palette).background} 0 ${end(time)}`),
    "transparent 0",
  ];
  return h("span", { className: "strip", style: { background: `linear-gradient(90deg,${stops})` } });
}
