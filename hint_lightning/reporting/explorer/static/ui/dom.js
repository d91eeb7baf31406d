// Builds elements and keeps the keyboard's focus. Strings only ever become text nodes, so no name can turn into markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Make an HTML element. Children may be nested in lists, and those that are false, null or undefined are left out. */
export function h(tag, { style, dataset, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  Object.assign(element.dataset, dataset);
  element.append(...present(children));
  return element;
}

/** The same for an element of SVG. */
export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** Replace an element's children. */
export function fill(element, ...children) {
  element.replaceChildren(...present(children));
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
  const head = columns.map((column) => h("th", {}, column));
  return h("table", { className }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));
}

export function tableRow(contents, isChosen = false) {
  const cells = contents.map((content) => h("td", {}, content));
  return h("tr", { className: isChosen ? "chosen" : "" }, cells);
}

/** Give a function that says whether its arguments differ from those of its last call. */
export function changeDetector() {
  let last = null;
  return (...values) => {
    const changed = last?.length !== values.length || values.some((value, i) => !Object.is(value, last[i]));
    last = values;
    return changed;
  };
}

/**
 * A labelled menu. `set` takes `[value, text, title]` entries, and leaves an open menu alone unless they changed. A
 * choice that is none of them is shown as missing.
 */
export function menu(label, choose) {
  const select = h("select", { ariaLabel: label, onchange: () => choose(select.value) });
  const changed = changeDetector();
  const option = ([value, text, title = ""]) => h("option", { value, title }, text);

  function set(entries, chosen) {
    const missing = entries.some(([value]) => value === chosen) ? null : chosen;
    if (changed(JSON.stringify(entries), missing)) {
      const stub = missing && h("option", { value: missing, disabled: true }, "not found");
      fill(select, stub, entries.map(option));
    }
    if (select.value !== chosen) select.value = chosen;
    select.title = select.selectedOptions[0]?.title ?? "";
  }

  return { element: h("label", { className: "menu" }, h("span", {}, label), select), set };
}

/** The first `most` of a list, and a line that says so and shows the rest. `state.opened` holds the open lists. */
export function shortened(items, most, name, { opened }, update) {
  if (items.length <= most) return [items, null];
  const isOpen = opened.has(name);
  const flip = () => update({ opened: opened.symmetricDifference(new Set([name])) });
  const button = link(isOpen ? "Show fewer" : `Show all ${items.length}`, flip);
  button.dataset.key = name;
  if (isOpen) return [items, note(button)];
  return [items.slice(0, most), note(`The first ${most} of ${items.length}. `, button)];
}

/** If `draw` replaces what has the focus, its twin with the same `data-key` gets it, or else what lay around it. */
export function keepFocus(draw) {
  const active = document.hasFocus() ? document.activeElement : document.body;
  const around = [];
  for (let element = active; element; element = element.parentElement) around.push(element);
  draw();
  if (active === document.body || (document.activeElement === active && active.checkVisibility())) return;
  const region = around.find((element) => element.isConnected && element.checkVisibility());
  const twin = active.dataset.key && region.querySelector(`[data-key="${CSS.escape(active.dataset.key)}"]`);
  if (!twin && region.tabIndex < 0) region.tabIndex = -1;
  (twin || region).focus({ preventScroll: true });
}

/** Move the focus among a list's items with two keys, and with Home and End. `arrive` is given the new item. */
export function walkWithKeys(list, selector, [back, forward], arrive = () => {}) {
  list.addEventListener("keydown", (event) => {
    const items = [...list.querySelectorAll(selector)];
    const place = items.indexOf(event.target);
    const next = { [back]: place - 1, [forward]: place + 1, Home: 0, End: items.length - 1 }[event.key];
    if (place < 0 || next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (!items[next]) return;
    items[next].focus();
    arrive(items[next]);
  });
}
