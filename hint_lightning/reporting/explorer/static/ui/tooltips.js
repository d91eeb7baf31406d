// The page's one tooltip, and the words that explain themselves in it when they are pointed at or have the focus.
import { fill, h } from "./dom.js";
import { BASIC_TERMS, GLOSSARY, VERDICTS } from "./glossary.js";
import { capital, story } from "./words.js";

const GAP = 12;
const GOOD_VERDICTS = ["stronger", "earlier", "only in B", "beaten"];
const BAD_VERDICTS = ["weaker", "later", "only in A", "lost in B", "alarm"];

export const tooltip = h("div", { className: "tooltip", id: "tooltip", role: "tooltip", ariaLive: "polite" });
tooltip.hidden = true;
let anchor = null;

/** `at` is a pointer's event, or an element. */
export function showTooltip(at, [title, ...lines]) {
  anchor = at instanceof Element ? at : null;
  const rows = lines.filter(Boolean).map((line) => h("div", {}, line));
  fill(tooltip, h("strong", {}, title), rows);
  tooltip.hidden = false;
  placeTooltip(anchor?.getBoundingClientRect() ?? new DOMRect(at.clientX, at.clientY, 0, 0));
}

export function hideTooltip() {
  tooltip.hidden = true;
  anchor = null;
}

/** Give an element a tooltip, for the pointer and the keyboard alike. `lines` is called when it shows. */
export function withTooltip(element, lines) {
  element.setAttribute("aria-describedby", tooltip.id);
  element.addEventListener("pointermove", (event) => showTooltip(event, lines()));
  element.addEventListener("focus", () => {
    if (element.matches(":focus-visible")) showTooltip(element, lines());
  });
  element.addEventListener("pointerleave", hideTooltip);
  element.addEventListener("blur", hideTooltip);
  return element;
}

/** Put it under a box, or above where there is no room. */
function placeTooltip({ left, top, bottom }) {
  tooltip.style.left = "0"; // so that it takes its full width
  const width = tooltip.offsetWidth;
  const height = tooltip.offsetHeight;
  const fitsBelow = bottom + GAP + height < innerHeight;
  tooltip.style.left = `${Math.max(0, Math.min(left + GAP, innerWidth - width - 4))}px`;
  tooltip.style.top = `${fitsBelow ? bottom + GAP : Math.max(0, top - GAP - height)}px`;
}

function followScroll() {
  if (anchor) placeTooltip(anchor.getBoundingClientRect());
  else hideTooltip();
}

addEventListener("scroll", followScroll, true);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") hideTooltip();
});

/** A text with a tooltip of some `lines`. */
export function explained(text, lines, className = "term") {
  const element = h("button", { className, dataset: { key: text } }, text);
  element.onclick = () => showTooltip(element, lines);
  return withTooltip(element, () => lines);
}

/** A word with its meaning. Nothing in a tooltip can be pointed at, so the basic terms that it uses follow in it. */
export function defined(word, meaning, text = word) {
  const used = Object.keys(BASIC_TERMS).filter((basic) => basic !== word && new RegExp(`\\b${basic}`).test(meaning));
  const footnotes = used.map((basic) => h("small", {}, `${capital(basic)}: ${BASIC_TERMS[basic]}`));
  return explained(text, [capital(word), meaning, ...footnotes]);
}

/** A word of the glossary, shown as `text`. */
export function term(word, text = word) {
  const meaning = GLOSSARY[word] ?? BASIC_TERMS[word];
  if (!meaning) throw new Error(`The glossary lacks "${word}".`);
  return defined(word, meaning, text);
}

/** Let the basic terms in a sentence explain themselves. "Head" is left out, as a class or a layer may be so named. */
export function withTerms(sentence) {
  const pieces = sentence.split(/(?<![^ (])(probe|ROC area|logit|held-out)\b/);
  return pieces.map((piece, index) => (index % 2 ? term(piece) : piece));
}

/** A verdict of some `kind`, with what it means and the `reason` for it in this case. */
export function verdict(kind, word, reason, text = word) {
  let className = "tag";
  if (GOOD_VERDICTS.includes(word)) className = "tag good";
  if (BAD_VERDICTS.includes(word)) className = "tag bad";
  return explained(text, [capital(word), VERDICTS[kind][word], reason && `Here: ${reason}`], className);
}

/** What became of a concept over the run. */
export function storyTerm(concept) {
  const text = story(concept);
  const words = Object.keys(VERDICTS.story).filter((word) => ` ${text} `.includes(` ${word}`));
  const meanings = words.map((word) => `${capital(word)}: ${VERDICTS.story[word]}`);
  const reasons = concept.events.map(({ reason }) => `Here: ${reason}`);
  return explained(text, [capital(text), ...meanings, ...reasons]);
}
