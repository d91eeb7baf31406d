// Words that explain themselves when they are pointed at, tapped, or reached with the keyboard.
import { h } from "./dom.js";
import { GLOSSARY, VERDICTS } from "./glossary.js";
import { showTooltip, withTooltip } from "./tooltip.js";
import { capital, story } from "./words.js";

const GOOD = ["stronger", "earlier", "gained", "beaten"];
const BAD = ["weaker", "later", "lost", "alarm"];

export function explained(text, lines, className = "term") {
  const element = h("button", { className, dataset: { key: text } }, text);
  element.onclick = () => showTooltip(element, lines);
  return withTooltip(element, () => lines);
}

/** A word of the glossary, shown as `text`. */
export function term(word, text = word) {
  if (!GLOSSARY[word]) throw new Error(`The glossary lacks "${word}".`);
  return explained(text, [capital(word), GLOSSARY[word]]);
}

/** A verdict of some `kind`, with what it means and the `reason` for it in this case. */
export function verdict(kind, word, reason, text = word) {
  const tone = GOOD.includes(word) ? "good" : BAD.includes(word) ? "bad" : "";
  return explained(text, [capital(word), VERDICTS[kind][word], reason && `Here: ${reason}`], `tag ${tone}`);
}

/** What became of a concept over the run. */
export function storyTerm(concept) {
  const text = story(concept);
  const meanings = Object.entries(VERDICTS.story).filter(([words]) => text.includes(words));
  const reasons = concept.events.map(({ reason }) => `Here: ${reason}`);
  return explained(text, [capital(text), ...meanings.map(([, meaning]) => meaning), ...reasons]);
}
