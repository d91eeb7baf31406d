// What cannot be shown, and why.

import { missingChoices, VIEWS } from "../state/scene.js";
import { changeDetector, fill, h, link, note, problem } from "./dom.js";
import { term } from "./tooltips.js";
import { count, fullMoment } from "./words.js";

/** Say that a part is missing, or that the file holds another snapshot's in its place. */
export function partNotice(part, { snapshot, stamps }, what) {
  if (part.hasFailed) return note(`This snapshot has no results, and so no ${what}.`);
  if (part.failedRequest) return note(`The ${what} could not be loaded.`);
  if (part.problem) return problem(part.problem);
  if (part.snapshot === snapshot) return null;
  const shown = fullMoment(stamps[part.snapshot]);
  return standIn(`To stay small, this file lacks this snapshot's ${what}. Shown: ${shown}.`);
}

export const standIn = (text) => h("p", { className: "note stand-in" }, text);

/** The strip under the toolbar. `retry` asks again for what could not be loaded. */
export function messages(update, retry) {
  const aboutRun = h("div");
  const aboutSnapshot = h("div");
  const changed = changeDetector();

  function draw(scene) {
    const { state, view } = scene;
    const areAmongFindings = scene.report || (scene.layer && view === "findings");
    const problems = areAmongFindings ? [] : scene.problems;
    const notes = areAmongFindings ? [] : snapshotNotes(scene);
    if (changed(JSON.stringify([state.skipped, problems, notes]))) {
      fill(
        aboutRun,
        folded(state.skipped, "link", "are not followed", problem),
        folded(problems, "file", "cannot be read", problem),
        folded(notes, "warning", "came with this snapshot", note),
      );
    }
    const unanswered = state.unreachable ? "TensorBoard does not answer." : scene.failedRequest;
    fill(
      aboutSnapshot,
      unanswered && problem(unanswered, " ", link("Try again", retry)),
      linkProblem(scene),
      failedNewest(scene, update),
      missingScores(scene),
    );
  }

  return { element: h("div", { className: "messages" }, aboutRun, aboutSnapshot), draw };
}

/** Warnings that came with every snapshot are left to the findings, unless the user has just followed one of those. */
function snapshotNotes({ state, stamps, snapshot }) {
  const notes = stamps[snapshot]?.notes ?? [];
  if (state.evidence === "notes") return notes;
  return notes.filter((text) => stamps.some((stamp) => !stamp.failure && !stamp.notes.includes(text)));
}

function linkProblem(scene) {
  const missing = missingChoices(scene);
  if (!missing.length) return null;
  const inItsPlace = {
    epoch: scene.stamps[scene.snapshot].moment,
    view: VIEWS[scene.view],
    concept: scene.concept?.name,
  };
  const asked = missing.map(([choice, value]) => `${choice} “${value}”`).join(", ");
  const shown = missing.map(([choice]) => inItsPlace[choice]).join(", ");
  return problem(`The link asks for what is not here: ${asked}. Shown instead: ${shown}.`);
}

function missingScores(scene) {
  const part = scene.frame ?? scene.report;
  if (part?.hasFailed) return problem(part.problem);
  if (!scene.frame || scene.frame.failedRequest) return null;
  return partNotice(scene.frame, scene, "scores");
}

/** The page rests on the newest snapshot with results, which must not pass for the newest. */
function failedNewest({ stamps, snapshot, newest }, update) {
  const last = stamps.findLastIndex((stamp, index) => stamp.failure && index > newest);
  if (last < 0 || snapshot !== newest) return null;
  const which = last === stamps.length - 1 ? "The newest snapshot" : "A later snapshot";
  const fate = stamps[last].is_damaged ? "cannot be read" : "failed";
  const text = `${which} (${stamps[last].moment}) ${fate}, so the page shows ${stamps[newest].moment}. `;
  const why = link("See why", () => update({ snapshot: last }));
  return problem(text, why);
}

function folded(texts, noun, verb, show) {
  const items = texts.map((text) => show(text));
  if (items.length < 2) return items;
  return h("details", {}, h("summary", {}, `${count(items.length, noun)} ${verb}`), items);
}

export function whyNoReliance({ concepts }) {
  if (concepts.some((concept) => concept.is_model_labelled)) {
    return "A callback with phrases measures none. Add a second HintCallback without them.";
  }
  return [
    "That needs class labels, and the plain gradient of a ",
    term("head"),
    " that gives their ",
    term("logit", "logits"),
    ".",
  ];
}
