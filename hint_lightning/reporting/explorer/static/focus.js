// Keeps the keyboard's place while the page is drawn again, and lets the arrow keys walk through a list.

/** If `draw` replaces what has the focus, its twin with the same `data-key` gets it, or else what lay around it. */
export function keepingFocus(draw) {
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
