// What cannot be shown, and why.
import { fill, h, note, problem, watcher } from "./dom.js";
import { count, fullMoment } from "./words.js";

/** Say that a part is missing, or that the file holds another snapshot's in its place. */
export function partNotice(part, { snapshot, stamps }, what) {
  if (part.problem) return problem(part.problem);
  const text = `To stay small, this file lacks this snapshot's ${what}. Shown: ${fullMoment(stamps[part.snapshot])}.`;
  return part.snapshot !== snapshot && h("p", { className: "note stand-in" }, text);
}

/** The strip under the toolbar. */
export function messages() {
  const [files, now] = [h("div"), h("div")];
  const changed = watcher();

  function draw(scene) {
    const { state, problems, stamps, snapshot, frame } = scene;
    const notes = stamps[snapshot]?.notes ?? [];
    if (changed(JSON.stringify([problems, notes]))) {
      fill(files, folded(problems, "file", "cannot be read", problem), folded(notes, "warning", "came with this snapshot", note));
    }
    fill(now, state.unreachable && problem("TensorBoard does not answer."), frame && partNotice(frame, scene, "scores"));
  }

  return { element: h("div", { className: "messages" }, files, now), draw };
}

function folded(texts, noun, verb, show) {
  const items = texts.map((text) => show(text));
  return items.length > 1 ? h("details", {}, h("summary", {}, `${count(items.length, noun)} ${verb}`), items) : items;
}
