// The run and layer pickers, and the slider over every snapshot.
import { h, link, menu, watcher } from "./dom.js";
import { helpButton } from "./help.js";
import { runOptions } from "./runs.js";
import { moment } from "./words.js";

const PLAY_MILLISECONDS = { run: 8000, shortest: 120, longest: 600 };

export function toolbar(update) {
  const runs = menu("Run", chooseRun);
  const layers = menu("Layer", (layer) => update({ layer, neuron: null }));
  const slider = h("input", { type: "range", min: 0, ariaLabel: "Snapshot" });
  const play = h("button", { className: "play", ariaLabel: "Play", ariaPressed: "false" });
  const [epoch, step] = [h("strong"), h("span", { className: "note" })];
  const toNewest = link("Newest", () => slideTo(shown.newest));
  const time = h("div", { className: "time" }, play, slider, h("output", {}, epoch, step), toNewest);
  const element = h("header", { className: "toolbar", hidden: true }, runs.element, layers.element, time, helpButton());
  const [runChanged, runsChanged] = [watcher(), watcher()];
  let [shown, timer, options] = [null, null, []];

  /** Choosing the run that is being compared with swaps the two. */
  function chooseRun(run) {
    stop();
    const swapped = run === shown.state.other ? { other: shown.run.key, otherLayer: null } : {};
    update({ run, epoch: null, neuron: null, evidence: null, ...swapped });
  }

  function moveTo(snapshot) {
    slider.value = snapshot;
    update({ snapshot });
  }

  function slideTo(snapshot) {
    stop();
    moveTo(snapshot);
  }

  function stop() {
    clearInterval(timer);
    play.ariaPressed = "false";
  }

  play.onclick = () => {
    if (play.ariaPressed === "true") return stop();
    const { run, shortest, longest } = PLAY_MILLISECONDS;
    const advance = () => (slider.valueAsNumber < shown.newest ? moveTo(slider.valueAsNumber + 1) : stop());
    if (slider.valueAsNumber >= shown.newest) moveTo(0);
    timer = setInterval(advance, Math.min(longest, Math.max(shortest, run / (shown.newest + 1))));
    play.ariaPressed = "true";
  };
  slider.oninput = () => slideTo(slider.valueAsNumber);

  function draw(scene) {
    const { state, run, overview, layer, stamps, snapshot, newest } = (shown = scene);
    if (runChanged(run?.key)) stop();
    if (runsChanged(state.runs)) options = runOptions(state.runs);
    element.hidden = !run;
    if (!scene.superseded) runs.set(options, run?.key);
    layers.element.hidden = !layer;
    if (layer && !scene.superseded)
      layers.set(
        overview.layers.map(({ name }) => [name, name]),
        layer.name,
      );
    time.hidden = !stamps.length;
    if (time.hidden) return;
    slider.max = stamps.length - 1;
    if (!scene.superseded) slider.value = snapshot; // a drawing that lags must not pull the handle back
    epoch.textContent = slider.ariaValueText = moment(stamps[snapshot]);
    step.textContent = ` step ${stamps[snapshot].step}`;
    toNewest.ariaDisabled = String(snapshot === newest && state.epoch === null);
  }

  return { element, draw, stop };
}
