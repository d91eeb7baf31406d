// Holds the user's choices, and draws the page again whenever they or the runs change.
import { NOWHERE } from "./address.js";
import { companionPage } from "./companion.js";
import { fill, h, hold } from "./dom.js";
import { keepingFocus } from "./focus.js";
import { hintPage } from "./hint.js";
import { messages } from "./messages.js";
import { partLoader } from "./parts.js";
import { withKeys } from "./runs.js";
import { INITIAL, buildScene, placeOf, unmet } from "./scene.js";
import { toolbar } from "./toolbar.js";
import { hideTooltip, tooltip } from "./tooltip.js";

/**
 * Start the explorer in the document's body.
 *
 * `get(part, query)` fetches a part, and `address` is an `addressBar`. Each piece of the page is
 * `{ element, draw(scene) }`, and calls `update` with the choices that the user changed. Among those, `snapshot` is an
 * index into the stamps that are shown.
 */
export function start({ get, address, dark }) {
  const load = partLoader(get);
  let state = { ...INITIAL, ...address.read(), isLinked: true, dark };
  let [shown, drawing, stale, moved] = [null, false, false, false];

  const [bar, notices, hint, companion] = [toolbar, messages, hintPage, companionPage].map((make) => make(update));
  const page = h("div", { className: "page" }, h("p", { className: "empty" }, "Reading the results…"));
  const root = h("div", { className: "explorer", ariaBusy: "true" }, bar.element, notices.element, page, tooltip);
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  document.body.append(root);

  function draw(scene) {
    document.documentElement.dataset.theme = scene.state.dark ? "dark" : "light";
    page.classList.remove("outdated");
    hideTooltip();
    bar.draw(scene);
    notices.draw(scene);
    const piece = scene.layer ? hint : scene.report ? companion : null;
    if (!piece) return fill(page, h("p", { className: "empty" }, emptyText(scene)));
    hold(page, piece.element);
    return piece.draw(scene);
  }

  function update({ snapshot, ...choices }) {
    // Resting on the newest snapshot means following a live run, however the user got there.
    if (snapshot !== undefined) choices.epoch = snapshot === shown.newest ? null : shown.stamps[snapshot].key;
    if (!Object.keys(choices).some((name) => name in NOWHERE)) return redraw(choices);
    moved = true;
    const settled = state.isLinked && shown && unmet(shown).length ? placeOf(shown) : {};
    return redraw({ ...settled, isLinked: false, ...choices });
  }

  // Choices made while a drawing is under way wait for it, and only the last of them is drawn.
  async function redraw(choices) {
    if (choices.run && choices.run !== state.run) {
      page.classList.add("outdated");
      page.scrollTop = 0;
    }
    state = { ...state, ...choices };
    stale = true;
    if (drawing || !state.runs) return;
    drawing = true;
    root.ariaBusy = "true";
    try {
      while (stale) {
        stale = false;
        shown = await buildScene(state, load);
        if (!stale) settle();
        keepingFocus(() => draw({ ...shown, superseded: stale }));
      }
    } finally {
      drawing = false;
      root.ariaBusy = "false";
    }
  }

  /** Fix the runs that were chosen by default, so that one which starts later does not take the page over. */
  function settle() {
    const place = placeOf(shown);
    for (const name of ["run", "other", "a", "b"]) state[name] ??= place[name];
    if (shown.run && !unmet(shown).length) address.write(place, moved);
    moved = false;
  }

  async function poll() {
    const found = await get("runs", {}).catch(() => null);
    const next = {
      runs: found ? withKeys(found.runs) : (state.runs ?? []),
      skipped: found?.skipped ?? state.skipped,
      unreachable: !found,
    };
    const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(state[name]);
    if (Object.entries(next).some(differs)) await redraw(next);
  }

  addEventListener("resize", () => redraw({}));
  address.listen((place) => {
    bar.stop();
    moved = false;
    redraw({ ...place, isLinked: true });
  });
  poll();
  return { update, poll };
}

function emptyText({ state, run, stamps, snapshot }) {
  if (!run && state.skipped.length) return "There are no results inside the log directory itself.";
  if (!run) return "No results yet. They appear here once a HintCallback has finished a validation run.";
  const failure = stamps[snapshot]?.failure;
  return failure ? `This snapshot has no results: ${failure}` : "This run has no snapshot that can be shown.";
}
