// The controls that choose what is compared.

import { runOptions, shortNames } from "../state/runs.js";
import { changeDetector, fill, h, menu, note } from "../ui/dom.js";
import { term } from "../ui/tooltips.js";
import { count } from "../ui/words.js";

const KINDS = [
  ["runs", "two runs"],
  ["seeds", "groups of seeds"],
];

export function sideChoice(update) {
  const kindMenu = menu("Compare", (by) => update({ by }));
  const runMenu = menu("B", (other) => update({ other, otherLayer: null }));
  const layerMenu = menu("Its layer", (otherLayer) => update({ otherLayer }));
  const groupMenus = [menu("Group A", (a) => update({ a })), menu("Group B", (b) => update({ b }))];
  const menus = [kindMenu, runMenu, layerMenu, ...groupMenus].map(({ element }) => element);
  const members = h("div", { className: "members" });
  const about = note("A group holds the ", term("seeds"), " of one setting. Tick runs to make groups of your own.");
  const custom = h("details", {}, h("summary", {}, "Choose the runs of each group"), about, members);
  const changed = changeDetector();

  function draw({ state, compared }) {
    const isSeeds = compared.place.by === "seeds";
    kindMenu.set(KINDS, isSeeds ? "seeds" : "runs");
    runMenu.element.hidden = isSeeds;
    layerMenu.element.hidden = isSeeds || !compared.layers.length;
    custom.hidden = !isSeeds;
    for (const { element } of groupMenus) element.hidden = !isSeeds;
    if (!isSeeds) drawRuns(compared);
    else if (changed(state.runs, compared.place.a, compared.place.b)) drawGroups(compared);
  }

  function drawRuns({ runs, layers, sides, place }) {
    const layerOptions = layers.map(({ name }) => [name, name]);
    runMenu.set(runOptions(runs), place.other);
    layerMenu.set(layerOptions, sides[1][0]?.layer?.name ?? place.otherLayer);
  }

  function drawGroups({ runs, groups, sides, place }) {
    const short = shortNames([...groups.keys()]);
    const named = [...groups].map(([name, seeds]) => [name, `${short.get(name)} (${seeds.length})`, name]);
    for (const [side, choice] of [place.a, place.b].entries()) {
      const options = [...named];
      if (!groups.has(choice)) options.push([choice, `${count(sides[side].length, "run")}, ticked below`]);
      groupMenus[side].set(options, choice);
    }
    if (groups.size < 2) custom.open = true;
    const keys = sides.map((side) => side.map(({ run }) => run.key));
    fill(members, ...runOptions(runs).map((option) => memberRow(option, keys, update)));
  }

  return { element: h("div", {}, h("div", { className: "controls" }, menus), custom), draw };
}

/** A run is in one group at most, so ticking it in one takes it out of the other. */
function memberRow([key, text, title], keysBySide, update) {
  function tick(side, isTicked) {
    const lists = keysBySide.map((keys) => keys.filter((other) => other !== key));
    if (isTicked) lists[side].push(key);
    update({ a: JSON.stringify(lists[0]), b: JSON.stringify(lists[1]) });
  }

  function box(letter, side) {
    const ariaLabel = `${title} in ${letter}`;
    const checked = keysBySide[side].includes(key);
    const onchange = ({ target }) => tick(side, target.checked);
    const input = h("input", { type: "checkbox", checked, ariaLabel, dataset: { key: ariaLabel }, onchange });
    return h("label", {}, input, letter);
  }

  return h("div", { title }, ["A", "B"].map(box), text);
}
