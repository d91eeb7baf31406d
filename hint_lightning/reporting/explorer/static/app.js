// Holds the user's choices, and draws the page again whenever they or the runs change.
import { companionPage } from "./companion.js";
import { fill, h } from "./dom.js";
import { hintPage } from "./hint.js";
import { messages } from "./messages.js";
import { partLoader } from "./parts.js";
import { INITIAL, buildScene } from "./scene.js";
import { toolbar } from "./toolbar.js";
import { tooltip } from "./tooltip.js";

/**
 * Start the explorer in the document's body.
 *
 * `get(part, query)` fetches a part, and `plotly` settles once that library has loaded. Each piece of the page is
 * `{ element, draw(scene) }`, and calls `update` with the choices that the user changed.
 */
export function start({ get, plotly, dark }) {
  const load = partLoader(get);
  let state = { ...INITIAL, dark };
  let [drawing, stale] = [false, false];

  const [bar, notices, hint, companion] = [toolbar, messages, hintPage, companionPage].map((make) => make(update));
  const page = h("div", { className: "page" }, h("p", { className: "empty" }, "Reading the results…"));
  const root = h("div", { className: "explorer", ariaBusy: "true" }, bar.element, notices.element, page, tooltip);
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  document.body.append(root);

  function draw(scene) {
    document.documentElement.dataset.theme = scene.state.dark ? "dark" : "light";
    page.classList.remove("outdated");
    bar.draw(scene);
    notices.draw(scene);
    const shown = scene.layer ? hint : scene.report ? companion : null;
    if (!shown) return fill(page, h("p", { className: "empty" }, emptyText(scene)));
    if (page.firstChild !== shown.element) fill(page, shown.element);
    return shown.draw(scene);
  }

  // Choices made while a drawing is under way wait for it, and only the last of them is drawn.
  async function update(choices) {
    state = { ...state, ...choices };
    stale = true;
    if (choices.run) page.classList.add("outdated");
    if (drawing || !state.runs) return;
    drawing = true;
    root.ariaBusy = "true";
    try {
      while (stale) {
        stale = false;
        const [scene] = await Promise.all([buildScene(state, load), plotly]);
        state.run ??= scene.run?.id; // a run that starts later must not take the page over
        await draw({ ...scene, superseded: stale });
      }
    } finally {
      drawing = false;
      root.ariaBusy = "false";
    }
  }

  async function poll() {
    const found = await get("runs", {}).catch(() => null);
    const next = { runs: found?.runs ?? state.runs ?? [], unreachable: !found };
    if (JSON.stringify(next) !== JSON.stringify({ runs: state.runs, unreachable: state.unreachable })) await update(next);
  }

  addEventListener("resize", () => update({}));
  poll();
  return { update, poll };
}

function emptyText({ run, stamps, snapshot }) {
  if (!run) return "No results yet. They appear here once a HintCallback has finished a validation run.";
  const failure = stamps[snapshot]?.failure;
  return failure ? `This snapshot has no results: ${failure}` : "This run has no snapshot that can be shown.";
}
