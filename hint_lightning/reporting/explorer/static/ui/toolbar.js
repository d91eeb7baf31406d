// The run and layer pickers, the slider over every snapshot, the link to copy, and the help.

import { methodName, runOptions } from "../state/runs.js";
import { changeDetector, fill, h, link, menu } from "./dom.js";
import { BASIC_TERMS, GLOSSARY, VERDICT_TITLES, VERDICTS } from "./glossary.js";
import { methodGlossary } from "./method_glossary.js";
import { capital, moment } from "./words.js";

const PLAY_MILLISECONDS = { run: 8000, shortest: 120, longest: 600 };
const COPIED_MILLISECONDS = 2000;

const KEYS = {
  Tab: "Goes to the next control, chart or underlined term. A term or a verdict then explains itself.",
  "Arrow keys": "Move along the slider, the tabs, the tree, or the cells and points of a chart.",
  "Left and right": "Fold and unfold a concept in the tree.",
  Enter: "Chooses what has the focus. In the search box, it opens the best match.",
  Escape: "Closes a tooltip or this help, and empties the search box.",
};

/** `pinnedLink` gives the link to what is shown. */
export function toolbar(update, pinnedLink) {
  const runs = menu("Run", chooseRun);
  const layers = menu("Layer", (layer) => update({ layer, neuron: null }));
  const time = timeControls(update);
  const copy = copyButton(pinnedLink);
  const help = helpButton(() => shown.run?.method);
  const controls = [runs.element, layers.element, time.element, copy, help];
  const element = h("header", { className: "toolbar", hidden: true }, controls);
  const runChanged = changeDetector();
  const runsChanged = changeDetector();
  let shown = null;
  let options = [];

  /** Choosing the run that is being compared with swaps the two. */
  function chooseRun(run) {
    time.stop();
    const choices = { run, epoch: null, neuron: null, evidence: null };
    if (shown.run && run === shown.state.other) Object.assign(choices, { other: shown.run.key, otherLayer: null });
    update(choices);
  }

  function draw(scene) {
    shown = scene;
    const { state, run, overview, layer } = scene;
    if (runChanged(run?.key)) time.stop();
    if (runsChanged(state.runs)) options = runOptions(state.runs);
    element.hidden = !state.runs.length;
    layers.element.hidden = !overview?.layers.length;
    copy.hidden = !scene.stamps.length;
    if (!scene.superseded) {
      const layerOptions = (overview?.layers ?? []).map(({ name }) => [name, name]);
      runs.set(options, run?.key ?? state.run);
      layers.set(layerOptions, layer?.name ?? state.layer);
    }
    time.draw(scene);
  }

  return { element, draw, stop: time.stop };
}

/** One drag, one press of a key however long it is held, and one playing are each one step for Back. */
function timeControls(update) {
  const slider = h("input", { type: "range", min: 0, ariaLabel: "Snapshot" });
  const play = h("button", { className: "play", ariaLabel: "Play", ariaPressed: "false", onclick: playOrStop });
  const epoch = h("strong");
  const step = h("span", { className: "note" });
  const toNewest = link("Newest", () => {
    beginMove();
    moveTo(shown.newest);
  });
  const element = h("div", { className: "time" }, play, slider, h("output", {}, epoch, step), toNewest);
  let shown = null;
  let timer = null;
  let isSameStep = false;

  function beginMove() {
    stop();
    isSameStep = false;
  }

  function moveTo(snapshot) {
    slider.value = snapshot;
    update({ snapshot, isSameStep });
    isSameStep = true;
  }

  function stop() {
    clearInterval(timer);
    play.ariaPressed = "false";
  }

  function playOrStop() {
    const wasPlaying = play.ariaPressed === "true";
    beginMove();
    if (wasPlaying) return;
    const { run, shortest, longest } = PLAY_MILLISECONDS;
    const pause = Math.min(longest, Math.max(shortest, run / (shown.newest + 1)));
    if (slider.valueAsNumber >= shown.newest) moveTo(0);
    timer = setInterval(advance, pause);
    play.ariaPressed = "true";
  }

  function advance() {
    if (slider.valueAsNumber < shown.newest) moveTo(slider.valueAsNumber + 1);
    else stop();
  }

  slider.addEventListener("pointerdown", beginMove);
  slider.addEventListener("keydown", (event) => {
    if (!event.repeat && event.key !== "Tab") beginMove();
  });
  slider.addEventListener("input", () => {
    stop();
    moveTo(slider.valueAsNumber);
  });

  function draw(scene) {
    shown = scene;
    const { state, stamps, snapshot, newest } = scene;
    element.hidden = !stamps.length;
    if (element.hidden) return;
    const stamp = stamps[snapshot];
    slider.max = stamps.length - 1;
    if (!scene.superseded) slider.value = snapshot; // a drawing that lags must not pull the handle back
    slider.ariaValueText = moment(stamp);
    epoch.textContent = moment(stamp);
    step.textContent = stamp.step === null ? "" : ` step ${stamp.step}`;
    toNewest.ariaDisabled = String(snapshot === newest && state.epoch === null);
  }

  return { element, draw, stop };
}

/** A page that is served over plain HTTP has no clipboard, so there the link is shown, ready to be copied. */
function copyButton(pinnedLink) {
  const button = h("button", { className: "link copy", ariaLive: "polite", onclick: copy }, "Copy link");
  const field = h("input", { readOnly: true, ariaLabel: "Link" });
  const close = h("button", { className: "link", onclick: () => dialog.close() }, "Close");
  const dialog = h("dialog", { ariaLabel: "Copy link" }, h("h2", {}, "Copy this link", close), field);

  async function copy() {
    field.value = pinnedLink();
    try {
      await navigator.clipboard.writeText(field.value);
    } catch {
      dialog.showModal();
      field.focus();
      field.select();
      return;
    }
    button.textContent = "Copied";
    setTimeout(() => fill(button, "Copy link"), COPIED_MILLISECONDS);
  }

  return h("div", {}, button, dialog);
}

/** The keys, every term and every verdict. The terms of the method that is shown come first. */
function helpButton(shownMethod) {
  const dialog = h("dialog", { ariaLabel: "Help" });

  function open() {
    const close = h("button", { className: "link", onclick: () => dialog.close() }, "Close");
    const method = shownMethod();
    const methodWords = methodGlossary(method);
    const verdicts = Object.entries(VERDICT_TITLES).map(([kind, title]) => [
      h("h3", {}, title),
      definitions(VERDICTS[kind]),
    ]);
    fill(
      dialog,
      [h("h2", {}, "Keys", close), definitions(KEYS)],
      methodWords.about && [h("h2", {}, capital(methodName(method))), definitions(methodWords)],
      [h("h2", {}, "Terms"), definitions({ ...BASIC_TERMS, ...GLOSSARY })],
      [h("h2", {}, "Verdicts"), verdicts],
    );
    dialog.showModal();
  }

  return h("div", {}, h("button", { className: "link", onclick: open }, "Help"), dialog);
}

function definitions(meanings) {
  const entry = ([word, meaning]) => [h("dt", {}, capital(word)), h("dd", {}, meaning)];
  return h("dl", {}, Object.entries(meanings).map(entry));
}
