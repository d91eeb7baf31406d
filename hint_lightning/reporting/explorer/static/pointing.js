// Lets the pointer and the keyboard reach the items of a chart: its cells, points, nodes or bands.
import { h, placed } from "./dom.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/**
 * Make a chart's frame. `offer` is told of its items, which are numbered from 0:
 *
 * - `count`, and `columns` if they form a grid;
 * - `find(x, y)`: the item at a point, or -1. By default, that of the element with a `data-item` under the pointer;
 * - `box(item)`: its `[left, top, width, height]`;
 * - `lines(item)`: its tooltip;
 * - `pick(item)`: what a click or Enter does.
 *
 * `startAt` names the item at which the keyboard begins.
 */
export function chartFrame(label, ...children) {
  const probe = h("div", { className: "probe", hidden: true });
  const ariaLabel = `${label}. The arrow keys move, and Enter chooses.`;
  const element = h("div", { className: "chart", tabIndex: 0, role: "application", ariaLabel }, children, probe);
  let [items, start, current] = [{ count: 0 }, 0, -1];

  function under(event) {
    const { left, top } = element.getBoundingClientRect();
    if (items.find) return items.find(event.clientX - left, event.clientY - top);
    return Number(event.target.closest("[data-item]")?.dataset.item ?? -1);
  }

  function show(item, event) {
    if (!(item >= 0 && item < items.count)) return leave();
    Object.assign(probe.style, placed(items.box(item)));
    probe.hidden = false;
    if (!event) {
      current = item;
      probe.scrollIntoView({ block: "nearest", inline: "nearest" });
    }
    return showTooltip(event ?? probe, items.lines(item));
  }

  function leave() {
    probe.hidden = true;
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
      const next = at + steps[event.key];
      show(next >= 0 && next < count ? next : at);
    } else if (event.key === "Enter" || event.key === " ") pick?.(at);
    else return;
    event.preventDefault();
  }

  element.addEventListener("pointermove", (event) => show(under(event), event));
  element.addEventListener("click", (event) => {
    const item = under(event);
    if (item >= 0 && item < items.count) items.pick?.((current = item));
  });
  element.addEventListener("keydown", press);
  element.addEventListener("focus", () => element.matches(":focus-visible") && show(start));
  for (const name of ["pointerleave", "blur"]) element.addEventListener(name, leave);

  return {
    element,
    offer(offered) {
      items = offered;
      probe.hidden = true;
    },
    startAt(item) {
      start = Math.max(0, item);
    },
  };
}
