// The entry point inside TensorBoard, which shows this page in a frame and calls `render`.

import { start } from "./app.js";
import { addressBar } from "./state/address.js";
import { h } from "./ui/dom.js";

const POLL_MILLISECONDS = 3000;

// Every address is relative to this file's, so any --path_prefix works.
const address = (path) => new URL(path, import.meta.url);

async function get(part, query) {
  const response = await fetch(address(`../data/${part}?${new URLSearchParams(query)}`));
  if (!response.ok) throw new Error(`${response.status} ${response.statusText}`);
  return response.json();
}

function addToHead(element) {
  document.head.append(element);
  return new Promise((onload, onerror) => Object.assign(element, { onload, onerror }));
}

export async function render() {
  const sheets = ["theme.css", "layout.css", "widgets.css", "charts.css"];
  await Promise.all(sheets.map((name) => addToHead(h("link", { rel: "stylesheet", href: address(`styles/${name}`) }))));

  const host = window.parent.document.body;
  const isDark = () => host.classList.contains("dark-mode");
  const app = start({ get, address: addressBar(window.parent, "concepts."), dark: isDark() });
  new MutationObserver(() => app.update({ dark: isDark() })).observe(host, { attributeFilter: ["class"] });

  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    const inView = !document.hidden && window.frameElement?.checkVisibility() !== false;
    if (inView) await app.refresh();
  }
}
