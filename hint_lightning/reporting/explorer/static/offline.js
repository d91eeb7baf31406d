// The entry point of the single file, which holds each part in a script element of its own.
import { start } from "./app.js";
import { unpackJson } from "./unpack.js";

const keyOf = (part, { run, layer, other, other_layer }) => JSON.stringify([part, run, layer, other, other_layer]);

const stored = new Map();
for (const element of document.querySelectorAll("script[data-request]")) {
  const [part, query] = JSON.parse(element.dataset.request);
  const key = keyOf(part, query);
  if (!stored.has(key)) stored.set(key, []);
  stored.get(key).push({ snapshot: query.snapshot ?? 0, element });
}

// A file with a size limit may lack a snapshot's part; the nearest one stands in, and says which it is.
async function get(part, query) {
  const distance = (item) => Math.abs(item.snapshot - (query.snapshot ?? 0));
  const [nearest] = (stored.get(keyOf(part, query)) ?? []).toSorted((a, b) => distance(a) - distance(b));
  if (!nearest) return { problem: "This was left out to keep the file small. Give fewer runs, or raise --max-mb." };
  return unpackJson(nearest.element.textContent);
}

const preference = matchMedia("(prefers-color-scheme: dark)");
const app = start({ get, dark: preference.matches });
preference.addEventListener("change", () => app.update({ dark: preference.matches }));
