// Builds elements. Strings only ever become text nodes, so no name can turn into markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function h(tag, { style, dataset, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  Object.assign(element.dataset, dataset);
  element.append(...present(children));
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== undefined) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

/** Put an element into its holder, unless it is there already. */
export function hold(holder, element) {
  if (holder.firstChild === element) return;
  fill(holder, element);
  holder.scrollTop = 0;
}

export const note = (...text) => h("p", { className: "note" }, text);
export const problem = (...text) => h("p", { className: "problem", role: "status" }, text);
export const link = (text, onclick) => h("button", { className: "link", dataset: { key: text }, onclick }, text);
export const joined = (items, between = ", ") => items.map((item, index) => [index > 0 && between, item]);

/** The style that places an element at `[left, top, width, height]`, in pixels. */
export const placed = ([left, top, width, height]) => ({
  left: `${left}px`,
  top: `${top}px`,
  width: `${width}px`,
  height: `${height}px`,
});

export function table(columns, rows, className = "") {
  const head = h(
    "tr",
    {},
    columns.map((column) => h("th", {}, column)),
  );
  return h("table", { className }, h("thead", {}, head), h("tbody", {}, rows));
}

/** Give a function that says whether its arguments differ from those of its last call. */
export function watcher() {
  let last = null;
  return (...values) => {
    const changed = last?.length !== values.length || values.some((value, i) => !Object.is(value, last[i]));
    last = values;
    return changed;
  };
}

/** A labelled menu. `set` takes `[value, text, title]` entries, and leaves an open menu alone unless they changed. */
export function menu(label, choose) {
  const select = h("select", { ariaLabel: label, onchange: () => choose(select.value) });
  const changed = watcher();
  const option = ([value, text, title = ""]) => h("option", { value, title }, text);
  return {
    element: h("label", { className: "menu" }, h("span", {}, label), select),
    set(options, chosen) {
      if (changed(JSON.stringify(options))) fill(select, options.map(option));
      if (select.value !== chosen) select.value = chosen;
      select.title = select.selectedOptions[0]?.title ?? "";
    },
  };
}

/** The first `most` of a list, and a line that says so and shows the rest. `state.opened` holds the open lists. */
export function shortened(items, most, name, { opened }, update) {
  if (items.length <= most) return [items, null];
  const isOpen = opened.has(name);
  const flip = () => update({ opened: opened.symmetricDifference(new Set([name])) });
  const button = link(isOpen ? "Show fewer" : `Show all ${items.length}`, flip);
  button.dataset.key = name;
  return [isOpen ? items : items.slice(0, most), note(!isOpen && `The first ${most} of ${items.length}. `, button)];
}
