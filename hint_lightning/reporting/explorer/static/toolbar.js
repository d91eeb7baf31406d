// The run and layer pickers, and the slider over every snapshot.
import { h, menu } from "./dom.js";
import { moment, runOptions } from "./words.js";

const PLAY_MILLISECONDS = { run: 8000, shortest: 120, longest: 600 };

export function toolbar(update) {
  const runs = menu("Run", (run) => update({ run, snapshot: null, neuron: null }));
  const layers = menu("Layer", (layer) => update({ layer, neuron: null }));
  const slider = h("input", { type: "range", min: 0, ariaLabel: "Snapshot" });
  const play = h("button", { className: "play", ariaLabel: "Play", ariaPressed: "false" });
  const [epoch, step] = [h("strong"), h("span", { className: "note" })];
  const time = h("div", { className: "time" }, play, slider, h("output", {}, epoch, step));
  const element = h("header", { className: "toolbar", hidden: true }, runs.element, layers.element, time);
  let [newest, timer] = [0, null];

  // Resting on the newest snapshot means following a live run.
  function moveTo(snapshot) {
    slider.value = snapshot;
    update({ snapshot: snapshot === newest ? null : snapshot });
  }

  function stop() {
    clearInterval(timer);
    play.ariaPressed = "false";
  }

  play.onclick = () => {
    if (play.ariaPressed === "true") return stop();
    const { run, shortest, longest } = PLAY_MILLISECONDS;
    const advance = () => (slider.valueAsNumber < newest ? moveTo(slider.valueAsNumber + 1) : stop());
    if (slider.valueAsNumber >= newest) moveTo(0);
    timer = setInterval(advance, Math.min(longest, Math.max(shortest, run / (newest + 1))));
    play.ariaPressed = "true";
  };
  slider.oninput = () => {
    stop();
    moveTo(slider.valueAsNumber);
  };

  function draw(scene) {
    const { state, run, overview, layer, stamps, snapshot } = scene;
    element.hidden = !run;
    runs.set(runOptions(state.runs), run?.id);
    layers.element.hidden = !layer;
    if (layer) layers.set(overview.layers.map(({ name }) => [name, name]), layer.name);
    time.hidden = !stamps.length;
    if (time.hidden) return;
    newest = scene.newest;
    slider.max = stamps.length - 1;
    if (!scene.superseded) slider.value = snapshot; // a drawing that lags must not pull the handle back
    const stamp = stamps[snapshot];
    epoch.textContent = slider.ariaValueText = moment(stamp);
    step.textContent = ` step ${stamp.step}${stamp.stage === "test" ? ", test" : ""}`;
  }

  return { element, draw };
}
