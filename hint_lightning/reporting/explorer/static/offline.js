// The entry point of the single file, which holds each part in a script element of its own.

import { start } from "./app.js";
import { addressBar } from "./state/address.js";
import { unpackJson } from "./state/parts.js";

const TOO_LARGE = "This was left out to keep the file small. Give fewer runs, or raise --max-mb.";
const OTHER_GROUPS =
  "This file lacks verdicts for these groups. It can hold them only for the groups that the runs' names give. " +
  "Use the tab in TensorBoard, or compare_runs.";

function keyOf(part, { run, layer, other, other_layer, place, a, b }) {
  return JSON.stringify([part, run, layer, other, other_layer, place, a, b]);
}

const stored = new Map();
let comparisons = 0;
for (const element of document.querySelectorAll("script[data-request]")) {
  const [part, query] = JSON.parse(element.dataset.request);
  const key = keyOf(part, query);
  if (!stored.has(key)) stored.set(key, []);
  stored.get(key).push({ snapshot: query.snapshot ?? 0, element });
  if (part === "comparison" || part === "seeds") comparisons++;
}

// A file with a size limit may lack a snapshot's part; the nearest sound one stands in, and says which it is.
async function get(part, query) {
  const distance = (item) => Math.abs(item.snapshot - (query.snapshot ?? 0));
  const isUsable = (item) => distance(item) === 0 || !("problem" in item.element.dataset);
  const usable = (stored.get(keyOf(part, query)) ?? []).filter(isUsable);
  const [nearest] = usable.sort((a, b) => distance(a) - distance(b));
  return nearest ? unpackJson(nearest.element.textContent) : { problem: await whyMissing(part) };
}

async function whyMissing(part) {
  if (part === "seeds") return OTHER_GROUPS;
  const most = part === "comparison" ? (await get("runs", {})).most_comparisons : Infinity;
  if (comparisons < most) return TOO_LARGE;
  return `A file holds ${most} comparisons at most, and this pair is not among them. Make a file of fewer runs.`;
}

const preference = matchMedia("(prefers-color-scheme: dark)");
const app = start({ get, address: addressBar(window), dark: preference.matches });
preference.addEventListener("change", () => app.update({ dark: preference.matches }));
