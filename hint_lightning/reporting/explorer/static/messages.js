// What cannot be shown, and why.
import { fill, h, link, note, problem, watcher } from "./dom.js";
import { unmet } from "./scene.js";
import { count, fullMoment } from "./words.js";

/** Say that a part is missing, or that the file holds another snapshot's in its place. */
export function partNotice(part, { snapshot, stamps }, what) {
  if (part.problem) return part.hasFailed ? note(`This snapshot failed, so it has no ${what}.`) : problem(part.problem);
  const text = `To stay small, this file lacks this snapshot's ${what}. Shown: ${fullMoment(stamps[part.snapshot])}.`;
  return part.snapshot !== snapshot && standIn(text);
}

export const standIn = (text) => h("p", { className: "note stand-in" }, text);

/** The strip under the toolbar. Warnings that came with every snapshot are left to the findings. */
export function messages(update) {
  const [files, now] = [h("div"), h("div")];
  const changed = watcher();

  function draw(scene) {
    const { state, view, stamps, snapshot, frame } = scene;
    const isListed = scene.report || (scene.layer && view === "findings");
    const isOwn = (text) =>
      state.evidence === "notes" || stamps.some((own) => !own.failure && !own.notes.includes(text));
    const [problems, notes] = isListed ? [[], []] : [scene.problems, stamps[snapshot]?.notes.filter(isOwn) ?? []];
    if (changed(JSON.stringify([state.skipped, problems, notes]))) {
      fill(
        files,
        folded(state.skipped, "link", "are not followed", problem),
        folded(problems, "file", "cannot be read", problem),
        folded(notes, "warning", "came with this snapshot", note),
      );
    }
    const lacking = unmet(scene).map(([choice, value]) => `${choice} “${value}”`);
    const main = frame ?? scene.report;
    fill(
      now,
      state.unreachable && problem("TensorBoard does not answer."),
      scene.run && lacking.length > 0 && problem(`The link asks for what is not here: ${lacking.join(", ")}.`),
      failedNewest(scene, update),
      main?.hasFailed ? problem(main.problem) : frame && partNotice(frame, scene, "scores"),
    );
  }

  return { element: h("div", { className: "messages" }, files, now), draw };
}

/** The page rests on the newest snapshot with results, which must not pass for the newest. */
function failedNewest({ stamps, snapshot, newest }, update) {
  const last = stamps.findLastIndex((stamp, index) => stamp.failure && index > newest);
  if (last < 0 || snapshot !== newest) return null;
  const which = last === stamps.length - 1 ? "The newest snapshot" : "A later snapshot";
  const text = `${which} (${stamps[last].moment}) failed, so the page shows ${stamps[newest].moment}. `;
  return problem(
    text,
    link("See why", () => update({ snapshot: last })),
  );
}

function folded(texts, noun, verb, show) {
  const items = texts.map((text) => show(text));
  return items.length > 1 ? h("details", {}, h("summary", {}, `${count(items.length, noun)} ${verb}`), items) : items;
}

export function whyNoReliance({ concepts }) {
  return concepts.some((own) => own.is_model_labelled)
    ? "A callback with phrases measures none. Add a second HintCallback without them."
    : "That needs class labels, and the plain gradient of a head that gives their logits.";
}
