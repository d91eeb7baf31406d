// The keys and the whole glossary, in a dialog.
import { h } from "./dom.js";
import { GLOSSARY } from "./glossary.js";
import { capital } from "./words.js";

const KEYS = {
  Tab: "Goes to the next control, chart or underlined term. A term or a verdict then explains itself.",
  "Arrow keys": "Move along the slider, the tabs, the tree, or the cells and points of a chart.",
  "Left and right": "Fold and unfold a concept in the tree.",
  Enter: "Chooses what has the focus. In the search box, it opens the best match.",
  Escape: "Closes a tooltip or this help, and empties the search box.",
};

export function helpButton() {
  const list = (entries) =>
    h(
      "dl",
      {},
      Object.entries(entries).map(([word, text]) => [h("dt", {}, capital(word)), h("dd", {}, text)]),
    );
  const close = h("button", { className: "link", onclick: () => dialog.close() }, "Close");
  const parts = [h("h2", {}, "Keys", close), list(KEYS), h("h2", {}, "Terms"), list(GLOSSARY)];
  const dialog = h("dialog", { ariaLabel: "Help" }, parts);
  return h("div", {}, h("button", { className: "link", onclick: () => dialog.showModal() }, "Help"), dialog);
}
