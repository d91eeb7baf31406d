// The area of a chart, which lets the pointer and the keyboard reach its items: cells, points, nodes or bands.
import { h, placed, svg } from "../ui/dom.js";
import { hideTooltip, showTooltip } from "../ui/tooltips.js";

/**
 * Make a chart's area. `offer` is told of its items, which are numbered from 0:
 *
 * - `count`, and `columns` if they form a grid;
 * - `find(x, y)`: the item at a point, or -1. By default, that of the element with a `data-item` under the pointer;
 * - `box(item)`: its `[left, top, width, height]`;
 * - `lines(item)`: its tooltip;
 * - `pick(item)`: what a click or Enter does.
 *
 * `startAt` names the item at which the keyboard begins.
 */
export function chartArea(label, ...children) {
  const highlight = h("div", { className: "highlight", hidden: true });
  const ariaLabel = `${label}. The arrow keys move, and Enter chooses.`;
  const element = h("div", { className: "chart", tabIndex: 0, role: "application", ariaLabel }, children, highlight);
  let items = { count: 0 };
  let start = 0;
  let current = -1;

  function itemUnder(event) {
    const { left, top } = element.getBoundingClientRect();
    if (items.find) return items.find(event.clientX - left, event.clientY - top);
    return Number(event.target.closest("[data-item]")?.dataset.item ?? -1);
  }

  function show(item, event) {
    if (!(item >= 0 && item < items.count)) return leave();
    Object.assign(highlight.style, placed(items.box(item)));
    highlight.hidden = false;
    if (!event) {
      current = item;
      highlight.scrollIntoView({ block: "nearest", inline: "nearest" });
    }
    return showTooltip(event ?? highlight, items.lines(item));
  }

  function leave() {
    highlight.hidden = true;
    hideTooltip();
  }

  function press(event) {
    const { count, columns = 1, pick } = items;
    const at = Math.min(current < 0 ? start : current, count - 1);
    const steps = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
      Home: -at,
      End: count - 1 - at,
    };
    if (event.altKey || event.metaKey || !count) return;
    if (event.key in steps) {
      event.preventDefault();
      const next = at + steps[event.key];
      show(next >= 0 && next < count ? next : at);
    } else if (event.key === "Enter" || event.key === " ") {
      event.preventDefault();
      pick?.(at);
    }
  }

  element.addEventListener("pointermove", (event) => show(itemUnder(event), event));
  element.addEventListener("click", (event) => {
    const item = itemUnder(event);
    if (!(item >= 0 && item < items.count)) return;
    current = item;
    items.pick?.(item);
  });
  element.addEventListener("keydown", press);
  element.addEventListener("focus", () => element.matches(":focus-visible") && show(start));
  for (const name of ["pointerleave", "blur"]) element.addEventListener(name, leave);

  return {
    element,
    offer(offered) {
      items = offered;
      highlight.hidden = true;
    },
    startAt(item) {
      start = Math.max(0, item);
    },
  };
}

/** A band between the middles of its two ends. It is an item of its `chartArea`. */
export function band([x0, y0], [x1, y1], thickness, stroke, item) {
  const middle = (x0 + x1) / 2;
  const d = `M${x0} ${y0}C${middle} ${y0} ${middle} ${y1} ${x1} ${y1}`;
  return svg("path", { class: "band", d, stroke, "stroke-width": Math.max(1, thickness), "data-item": item });
}

/** A small box at the middle of such a band. */
export const bandBox = ([x0, y0], [x1, y1]) => [(x0 + x1) / 2 - 4, (y0 + y1) / 2 - 4, 8, 8];

/** Which of some distances is the shortest. */
export function indexOfLeast(distances) {
  let best = 0;
  for (const [index, distance] of distances.entries()) {
    if (distance < distances[best]) best = index;
  }
  return best;
}
