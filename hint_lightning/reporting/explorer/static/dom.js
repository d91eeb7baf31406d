// Builds elements. Strings only ever become text nodes, so no name can turn into markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function h(tag, { style, dataset, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  Object.assign(element.dataset, dataset);
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

export const note = (...text) => h("p", { className: "note" }, text);
export const problem = (text) => h("p", { className: "problem", role: "status" }, text);
export const link = (text, onclick) => h("button", { className: "link", title: text, onclick }, text);

export function table(columns, rows, className = "") {
  const head = h("tr", {}, columns.map((column) => h("th", {}, column)));
  return h("table", { className }, h("thead", {}, head), h("tbody", {}, rows));
}

/** Give a function that says whether its arguments differ from those of its last call. */
export function watcher() {
  let last = null;
  return (...values) => {
    const changed = !last || values.some((value, i) => !Object.is(value, last[i]));
    last = values;
    return changed;
  };
}

/** A labelled menu. `set` takes `[value, text]` pairs, and leaves an open menu alone unless they changed. */
export function menu(label, choose) {
  const select = h("select", { ariaLabel: label, onchange: () => choose(select.value) });
  const changed = watcher();
  return {
    element: h("label", { className: "menu" }, h("span", {}, label), select),
    set(options, chosen) {
      if (changed(JSON.stringify(options))) fill(select, options.map(([value, text]) => h("option", { value }, text)));
      if (select.value !== chosen) select.value = chosen;
    },
  };
}
