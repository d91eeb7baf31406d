// The controls that choose what is compared.
import { fill, h, menu, note, watcher } from "./dom.js";
import { runOptions, shortNames } from "./runs.js";
import { SEPARATOR } from "./sides.js";
import { term } from "./terms.js";
import { count } from "./words.js";

export function sideChoice(update) {
  const kind = menu("Compare", (by) => update({ by }));
  const run = menu("B", (other) => update({ other, otherLayer: null }));
  const layer = menu("Its layer", (otherLayer) => update({ otherLayer }));
  const groups = ["a", "b"].map((side) => menu(`Group ${side.toUpperCase()}`, (name) => update({ [side]: name })));
  const members = h("div", { className: "members" });
  const about = note("A group holds the ", term("seeds"), " of one setting. Tick runs to make groups of your own.");
  const custom = h("details", {}, h("summary", {}, "Choose the runs of each group"), about, members);
  const controls = h(
    "div",
    { className: "controls" },
    [kind, run, layer, ...groups].map(({ element }) => element),
  );
  const changed = watcher();

  function draw({ state, compared }) {
    const { runs, sides, place } = compared;
    const isSeeds = place.by === "seeds";
    kind.set(
      [
        ["runs", "two runs"],
        ["seeds", "groups of seeds"],
      ],
      isSeeds ? "seeds" : "runs",
    );
    for (const { element } of [run, layer]) element.hidden = isSeeds;
    for (const element of [custom, ...groups.map((own) => own.element)]) element.hidden = !isSeeds;
    if (!isSeeds) {
      run.set(runOptions(runs), place.other);
      layer.set(
        compared.layers.map(({ name }) => [name, name]),
        sides[1][0].layer?.name,
      );
      return;
    }
    if (!changed(state.runs, place.a, place.b)) return;
    const short = shortNames([...compared.groups.keys()]);
    const named = [...compared.groups].map(([name, own]) => [name, `${short.get(name)} (${own.length})`, name]);
    [place.a, place.b].forEach((choice, side) => {
      const ticked = compared.groups.has(choice) ? [] : [[choice, `${count(sides[side].length, "run")}, ticked below`]];
      groups[side].set([...named, ...ticked], choice);
    });
    if (compared.groups.size < 2) custom.open = true;
    const keys = sides.map((side) => side.map((member) => member.run.key));
    fill(
      members,
      runOptions(runs).map((option) => memberRow(option, keys, update)),
    );
  }

  return { element: h("div", {}, controls, custom), draw };
}

/** A run is in one group at most, so ticking it in one takes it out of the other. */
function memberRow([key, text, title], keys, update) {
  const box = (name, side) => {
    const onchange = ({ target }) => {
      const lists = keys.map((own, i) => [
        ...own.filter((k) => k !== key),
        ...(i === side && target.checked ? [key] : []),
      ]);
      const [a, b] = lists.map((own) => SEPARATOR + own.join(SEPARATOR));
      update({ a, b });
    };
    const ariaLabel = `${title} in ${name}`;
    const own = {
      type: "checkbox",
      checked: keys[side].includes(key),
      ariaLabel,
      dataset: { key: ariaLabel },
      onchange,
    };
    return h("label", {}, h("input", own), name);
  };
  return h("div", { title }, ["A", "B"].map(box), text);
}
