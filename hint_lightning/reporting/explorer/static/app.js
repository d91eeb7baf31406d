// Holds the user's choices, and draws the page again whenever they or the runs change.

import { DEFAULT_PLACE } from "./state/address.js";
import { partLoader } from "./state/parts.js";
import { addKeys } from "./state/runs.js";
import { buildScene, INITIAL_STATE, missingChoices, placeOf } from "./state/scene.js";
import { fill, h, keepFocus } from "./ui/dom.js";
import { messages } from "./ui/messages.js";
import { toolbar } from "./ui/toolbar.js";
import { hideTooltip, tooltip } from "./ui/tooltips.js";
import { hintPage } from "./views/hint.js";
import { methodPage } from "./views/method.js";
import { wholeLayers } from "./views/whole_layers.js";

/**
 * Start the explorer in the document's body.
 *
 * `get(part, query)` fetches a part, and `address` is an `addressBar`. Each piece of the page is
 * `{ element, draw(scene) }`, and calls `update` with the choices that the user changed.
 */
export function start({ get, address, dark }) {
  const load = partLoader(get);
  let state = { ...INITIAL_STATE, ...address.read(), isLinked: true, dark };
  let shown = null;
  let isDrawing = false;
  let isStale = false;
  let isNewStep = false;

  const bar = toolbar(update, pinnedLink);
  const notices = messages(update, refresh);
  const hint = hintPage(update);
  const method = methodPage(update);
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
    if (!scene.layer && !scene.report) {
      const withoutLabels = scene.overview && !scene.absence && wholeLayers(scene, update);
      fill(page, withoutLabels || h("p", { className: "empty" }, emptyText(scene)));
      return;
    }
    const piece = scene.layer ? hint : method;
    if (page.firstChild !== piece.element) fill(page, piece.element);
    piece.draw(scene);
  }

  /**
   * Take in the user's choices. Among them, `snapshot` is an index into the stamps that are shown. A change of place is
   * a step that Back undoes, unless `isSameStep` says that it goes on with the last one, as a drag or typing does.
   */
  function update({ snapshot, isSameStep = false, ...choices }) {
    if (snapshot !== undefined) {
      // Resting on the newest snapshot means following a live run, however the user got there.
      choices.epoch = snapshot === shown.newest ? null : shown.stamps[snapshot].key;
    }
    const isMove = Object.keys(choices).some((name) => name in DEFAULT_PLACE);
    if (!isMove) return redraw(choices);
    if (!isSameStep) isNewStep = true;
    const givenUp = {};
    for (const [name] of state.isLinked && shown ? missingChoices(shown) : []) givenUp[name] = DEFAULT_PLACE[name];
    return redraw({ ...givenUp, isLinked: false, ...choices });
  }

  // Choices made while a drawing is under way wait for it, and only the last of them is drawn.
  async function redraw(choices) {
    if (choices.run && choices.run !== state.run) {
      page.classList.add("outdated");
      page.scrollTop = 0;
    }
    state = { ...state, ...choices };
    isStale = true;
    if (isDrawing || !state.runs) return;
    isDrawing = true;
    root.ariaBusy = "true";
    try {
      while (isStale) {
        isStale = false;
        shown = await buildScene(state, load);
        if (!isStale) rememberPlace();
        keepFocus(() => draw({ ...shown, superseded: isStale }));
      }
    } finally {
      isDrawing = false;
      root.ariaBusy = "false";
    }
  }

  /** Write the URL, and fix the runs that were chosen by default, so that a later one does not take the page over. */
  function rememberPlace() {
    const place = placeOf(shown);
    for (const name of ["run", "other", "a", "b"]) state[name] ??= place[name];
    if (shown.overview && !shown.absence && !missingChoices(shown).length) {
      if (isNewStep) address.push(place);
      else address.replace(place);
    }
    isNewStep = false;
  }

  /** A link to what is shown. Unlike the URL, it names the snapshot even if that is the newest. */
  function pinnedLink() {
    return address.urlOf({ ...placeOf(shown), epoch: shown.stamps[shown.snapshot]?.key ?? null });
  }

  /** Look for new runs and snapshots, and ask again for what could not be loaded. */
  async function refresh() {
    const listing = await get("runs", {}).catch(() => null);
    const next = {
      runs: listing ? addKeys(listing.runs) : (state.runs ?? []),
      skipped: listing?.skipped ?? state.skipped,
      unreachable: !listing,
    };
    const differs = ([name, value]) => JSON.stringify(value) !== JSON.stringify(state[name]);
    if (Object.entries(next).some(differs) || (listing && shown?.failedRequest)) await redraw(next);
  }

  addEventListener("resize", () => redraw({}));
  address.listen((place) => {
    bar.stop();
    isNewStep = false;
    redraw({ ...place, isLinked: true });
  });
  refresh();
  return { update, refresh };
}

function emptyText({ state, run, absence, failedRequest, stamps, snapshot }) {
  if (failedRequest || (state.unreachable && !run)) return "The results could not be loaded.";
  if (absence) return absence;
  if (!run && state.skipped.length) return "There are no results inside the log directory itself.";
  if (!run) return "No results yet. They appear here once a HintCallback has finished a validation run.";
  const failure = stamps[snapshot]?.failure;
  return failure ? `This snapshot has no results: ${failure}` : "This run has no snapshot that can be shown.";
}
