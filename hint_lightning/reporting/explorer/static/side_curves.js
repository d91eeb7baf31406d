// The curves of a comparison's two sides, on one scale of time and one measure.
import { hasSteps, sharedAxis } from "./axes.js";
import { known, mean } from "./words.js";

/**
 * Take two lists of `{ overview, layer }`. `curve(side, name)` gives a concept's `x`, `y`, `low` and `high`: one run's
 * with its 95% interval, or a group's mean with its lowest and highest seed, at the times that all its seeds have.
 */
export function sideCurves(sides) {
  const all = sides.flat();
  const unit = all.some(({ overview }) => hasSteps(overview.stamps)) ? "step" : "epoch";
  const measure = all.every(({ layer }) => layer.measure === "readability") ? "readability" : "selectivity";
  const start = unit === "step" ? 0 : -1;
  const timeOf = (stamp) => (stamp.step ? stamp[unit] : start);
  const timesOf = ({ overview, layer }) => layer.snapshots.map((index) => timeOf(overview.stamps[index]));
  const hasBaseline = ({ layer }) => measure === layer.measure && layer.start.length > 0;

  /** Map each time to a run's `[value, low, high]`. */
  function points(member, name) {
    const concept = member.layer.byName.get(name);
    if (!concept) return new Map();
    const names =
      measure === "readability" ? [measure, "readability_low", "readability_high"] : [measure, "low", "high"];
    const curves = names.map((own) => member.layer.curves[own][concept.column]);
    const measured = timesOf(member).map((time, row) => [time, curves.map((values) => values[row])]);
    return new Map([...(hasBaseline(member) ? [[start, [concept.start]]] : []), ...measured]);
  }

  function curve(side, name) {
    const seeds = sides[side].map((member) => points(member, name));
    const x = [...seeds[0].keys()].filter((time) => seeds.every((own) => own.has(time)));
    const at = x.map((time) => {
      const values = seeds.map((own) => own.get(time)[0]).filter(known);
      return seeds.length === 1 ? seeds[0].get(time) : [mean(values), Math.min(...values), Math.max(...values)];
    });
    const [y, low, high] = [0, 1, 2].map((part) => at.map((own) => own[part]));
    return { x, y, low, high, last: mean(seeds.map((own) => [...own.values()].at(-1)?.[0])) };
  }

  const axis = sharedAxis([...all.flatMap(timesOf), ...(all.some(hasBaseline) ? [start] : [])], unit);
  const ends = [...new Set(all.map((member) => timesOf(member).at(-1)))].sort((a, b) => a - b);
  return { axis, measure, curve, timeOf, ends };
}
