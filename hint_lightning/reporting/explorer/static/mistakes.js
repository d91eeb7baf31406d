// Where the chosen concept's probe goes wrong: other concepts, and single images.
import { h, note } from "./dom.js";
import { bar } from "./shares.js";
import { term } from "./terms.js";
import { withTooltip } from "./tooltip.js";
import { percent } from "./words.js";

const LEAST_CONFUSION = 0.01;

export function confusedWith({ layer, concept, pictures }, update) {
  if (pictures.problem) return null;
  const all = pictures.confused?.[concept.column];
  const shown = (all ?? []).filter(([, share]) => share >= LEAST_CONFUSION);
  const row = ([column, share]) => {
    const { name } = layer.concepts[column];
    const button = h(
      "button",
      { dataset: { key: name }, onclick: () => update({ concept: name }) },
      h("span", { className: "name" }, name),
      bar(Math.min(1, 2 * share), "confused"),
      h("span", { className: "number" }, percent(share)),
    );
    const text = `In ${percent(share)} of the pairs, an image of ${name} scores above one of ${concept.name}.`;
    return withTooltip(button, () => [name, text, "Chance is 50%."]);
  };
  const absence = !all
    ? "This snapshot was stored without readability."
    : all.length
      ? `No other concept reaches ${percent(LEAST_CONFUSION)}.`
      : "No separate concept has enough images to tell.";
  return [
    h("h3", {}, term("confused with", "Confused with")),
    shown.length ? h("div", { className: "shares confusions" }, shown.map(row)) : note(absence),
  ];
}

export function mostWrong({ layer, concept, frame, pictures }) {
  if (pictures.problem) return null;
  const [missed, mistaken] = pictures.wrong?.[concept.column] ?? [[], []];
  const row = (title, images, sentence) => {
    const figure = ([place, label, share]) => {
      const name = layer.kind === "classes" ? (layer.classes[label] ?? "") : "";
      const picture = h("img", {
        loading: "lazy",
        src: pictures.wrong_images[place],
        alt: `${name} ${sentence(percent(share))}`,
      });
      const own = h("figure", { tabIndex: 0 }, picture, h("figcaption", {}, name));
      return withTooltip(own, () => [name || title, sentence(percent(share))]);
    };
    return images.length > 0 && [note(title), h("div", { className: "wrong" }, images.map(figure))];
  };
  const absence = !pictures.wrong
    ? "This snapshot holds no pictures of them."
    : frame.scores[concept.column].readability === null
      ? "This concept has no probe here."
      : "The probe ranks every pictured image rightly.";
  return [
    h("h3", {}, term("most wrong", "Most wrong images")),
    row(
      "Missed: they hold it, and score lowest",
      missed,
      (share) => `It scores below ${share} of those without the concept.`,
    ),
    row(
      "Mistaken for it: they lack it, and score highest",
      mistaken,
      (share) => `It scores above ${share} of those with it.`,
    ),
    !missed.length && !mistaken.length && note(absence),
  ];
}
