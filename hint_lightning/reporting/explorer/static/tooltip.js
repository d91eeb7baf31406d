// The one tooltip of the page. It follows the pointer, or stands under whatever has the keyboard's focus.
import { fill, h } from "./dom.js";

const GAP = 12;

export const tooltip = h("div", { className: "tooltip", id: "tooltip", role: "tooltip", ariaLive: "polite" });
tooltip.hidden = true;
let anchor = null;

/** `at` is a pointer's event, or an element. */
export function showTooltip(at, [title, ...lines]) {
  anchor = at instanceof Element ? at : null;
  fill(
    tooltip,
    h("strong", {}, title),
    lines.map((line) => line && h("div", {}, line)),
  );
  tooltip.hidden = false;
  place(anchor?.getBoundingClientRect() ?? new DOMRect(at.clientX, at.clientY, 0, 0));
}

export function hideTooltip() {
  tooltip.hidden = true;
  anchor = null;
}

/** Give an element a tooltip, for the pointer and the keyboard alike. `lines` is called when it shows. */
export function withTooltip(element, lines) {
  element.setAttribute("aria-describedby", tooltip.id);
  element.addEventListener("pointermove", (event) => showTooltip(event, lines()));
  element.addEventListener("focus", () => element.matches(":focus-visible") && showTooltip(element, lines()));
  for (const name of ["pointerleave", "blur"]) element.addEventListener(name, hideTooltip);
  return element;
}

function place({ left, top, bottom }) {
  tooltip.style.left = "0";
  const [width, height] = [tooltip.offsetWidth, tooltip.offsetHeight];
  tooltip.style.left = `${Math.max(0, Math.min(left + GAP, innerWidth - width - 4))}px`;
  tooltip.style.top = `${bottom + GAP + height < innerHeight ? bottom + GAP : Math.max(0, top - GAP - height)}px`;
}

addEventListener("keydown", (event) => event.key === "Escape" && hideTooltip());
addEventListener("scroll", () => (anchor ? place(anchor.getBoundingClientRect()) : hideTooltip()), true);
