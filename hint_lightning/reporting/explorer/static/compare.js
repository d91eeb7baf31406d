// Two runs, or two groups of seeds, by concept. Neurons are never compared: their indices mean nothing across runs.
import { pill, scoreStyle } from "./colours.js";
import { fill, h, link, note, problem, table, watcher } from "./dom.js";
import { cutNote, firstRows } from "./grid.js";
import { lineChart } from "./lines.js";
import { sideChoice } from "./side_choice.js";
import { sideCurves } from "./side_curves.js";
import { storyTerm, term, verdict } from "./terms.js";
import { levelsOf } from "./timeline.js";
import { count, fixed, interval, known } from "./words.js";

const LETTERS = ["A", "B"];

export function compareView(update) {
  const choice = sideChoice(update);
  const chart = lineChart({ label: "Both sides over time", height: 180, left: 92 });
  const [titles, heading, body] = [h("div", { className: "sides" }), h("h2"), h("div")];
  const [sidesChanged, changed] = [watcher(), watcher()];
  let curves = null;

  function draw(scene) {
    const { compared, concept, palette, stamps, snapshot } = scene;
    choice.draw(scene);
    const sides = compared.sides.map((side) => side.filter(({ layer }) => layer));
    const members = compared.sides.flat().flatMap(({ overview, layer }) => [overview, layer]);
    if (sidesChanged(sides[0].length, palette, compared.place.by, ...members)) {
      curves = sides.every((side) => side.length) ? sideCurves(sides) : null;
      fill(
        titles,
        compared.sides.map((side, index) => title(scene, side, index)),
        cautions(compared, curves),
      );
    }
    chart.element.hidden = heading.hidden = !curves;
    if (changed(curves, scene.rows, compared.verdicts, concept)) {
      fill(heading, h("span", {}, concept.name));
      fill(body, curves ? verdictTable(scene, sides, curves, update) : note(nothingToCompare(compared)));
    }
    const at = curves && compared.place.by !== "seeds" && !stamps[snapshot].is_apart && curves.timeOf(stamps[snapshot]);
    if (curves) chart.draw({ axis: curves.axis, at, palette }, [concept], () => bothCurves(scene, sides, curves));
  }

  return { element: h("div", { className: "compare" }, choice.element, titles, heading, chart.element, body), draw };
}

const colourOf = (palette, side) => (side ? palette.rival : palette.accent);

function nothingToCompare({ place }) {
  return place.by === "seeds"
    ? "Each group needs a run with this layer."
    : "There is no other run or layer to compare with.";
}

function title({ palette, compared }, side, index) {
  const names = side.map(({ run }) => run.name).join(", ");
  const text =
    compared.place.by === "seeds"
      ? `${count(side.length, "seed")}: ${names}`
      : `${names} · ${side[0].layer?.name ?? "–"}`;
  return h(
    "p",
    { className: "side" },
    h("b", { style: { color: colourOf(palette, index) } }, LETTERS[index]),
    ` ${text}`,
  );
}

/** What is missing from either side. The page's own run has its messages above. */
function cautions({ sides, place }, curves) {
  const members = place.by === "seeds" ? sides.flat() : sides[1].filter(({ run }) => run !== sides[0][0].run);
  const texts = members.flatMap(({ run, overview, layer }) => {
    const failed = (overview.stamps ?? []).filter(({ failure }) => failure).map(({ moment }) => moment);
    const own = [
      ...(overview.problems ?? [overview.problem]),
      failed.length > 0 && `${count(failed.length, "snapshot")} failed, the last at ${failed.at(-1)}.`,
      !layer && !overview.problem && "It lacks this layer, so it is left out.",
    ];
    return own.filter(Boolean).map((text) => `${run.name}: ${text}`);
  });
  const { ends = [], axis } = curves ?? {};
  const uneven = ends.length > 1 && `The runs end between ${axis.name(ends[0])} and ${axis.name(ends.at(-1))}.`;
  return [texts.map((text) => problem(text)), uneven && note(`${uneven} Verdicts compare each run's last snapshot.`)];
}

function bothCurves({ overview, concept, palette }, sides, { curve, measure }) {
  const own = sides.map((_, side) => curve(side, concept.name));
  const spread = (side) => (sides[side].length > 1 ? "lowest to highest seed" : term("95% interval"));
  const series = own.flatMap(({ x, y, low, high }, side) => [
    { name: `${LETTERS[side]}: ${measure}`, x, y, colour: colourOf(palette, side) },
    { name: spread(side), x, y: high, low, colour: colourOf(palette, side) },
  ]);
  const line = ({ x, y, low, high }, side, time) => {
    const row = x.indexOf(time);
    const ends = known(low[row]) ? ` (${interval(low[row], high[row])})` : "";
    return `${LETTERS[side]}: ${known(y[row]) ? fixed(y[row], 3) + ends : "not measured"}`;
  };
  return {
    series,
    range: [Math.min(0.47, ...own.flatMap(({ y, low }) => [...y, ...low]).filter(known)) - 0.02, 1.02],
    levels: levelsOf(overview),
    lines: (time) => own.map((one, side) => line(one, side, time)),
  };
}

function verdictTable(scene, sides, curves, update) {
  const { verdicts, place } = scene.compared;
  const isShared = ({ name }) => sides.every((side) => side.some(({ layer }) => layer.byName.has(name)));
  const lacking = scene.layer.concepts.filter((concept) => !isShared(concept)).length;
  if (lacking === scene.layer.concepts.length) return note("These runs share no concept.");
  const found = new Map((verdicts.concepts ?? []).map((item) => [item.name, item]));
  const shared = scene.rows.filter(({ concept }) => isShared(concept));
  const row = ({ concept, depth }) => {
    const { name } = concept;
    const own = sides.map((_, side) => curves.curve(side, name));
    const story = (side) => place.by !== "seeds" && h("small", {}, storyTerm(sides[side][0].layer.byName.get(name)));
    const course = (curve, side) =>
      h(
        "div",
        { className: "course" },
        strip(curve, curves.axis, scene.palette),
        pill(curve.last, scene.palette),
        story(side),
      );
    return h(
      "tr",
      { className: concept === scene.concept ? "chosen" : "" },
      h(
        "td",
        { style: { paddingLeft: `${6 + Math.min(depth, 6) * 6}px` } },
        link(name, () => update({ concept: name, neuron: null })),
      ),
      own.map((curve, side) => h("td", {}, course(curve, side))),
      h("td", {}, found.has(name) && tags(found.get(name), own)),
    );
  };
  return [
    verdicts.problem && problem(verdicts.problem),
    table(["concept", ...LETTERS, "B against A"], firstRows(shared).map(row), "verdicts"),
    cutNote(shared),
    lacking > 0 &&
      note(`${count(lacking, "concept")} of this run cannot be compared, as one side did not analyse them.`),
    note("Strips show ", term(curves.measure), " over time, on the chart's scale, and end in its last value."),
  ];
}

function tags({ timing, strength, verdict: word, best, reason }, curves) {
  if (curves.some(({ last }) => !known(last))) return verdict("strength", "not measured");
  if (word) return verdict("seeds", word, reason, best ? `${best} is higher` : word);
  const grounds = reason.replace("this run:", "A:").replace("the other:", "B:");
  const isNews = ["earlier", "later", "gained", "lost"].includes(timing);
  return [isNews && verdict("timing", timing, grounds), verdict("strength", strength, grounds)];
}

/** A side that ends sooner has a shorter strip. */
function strip({ x, y }, axis, palette) {
  const end = (time) => 100 * axis.place(time + axis.cell / 2);
  const stops = x.map((time, i) => `${scoreStyle(y[i], palette).background} 0 ${end(time)}%`);
  const all = [`transparent ${end((x[0] ?? 0) - axis.cell)}%`, ...stops, "transparent 0"];
  return h("span", { className: "strip", style: { background: `linear-gradient(90deg,${all})` } });
}
