// The alarms and warnings of a run, as `{ kind, text, action }`. The action is a link to the evidence.
import { h, link } from "./dom.js";
import { verdict } from "./terms.js";
import { count } from "./words.js";

const KINDS = ["alarm", "warning", "result"];

export function findingList(found) {
  const item = ({ kind, text, action }) =>
    h("li", { className: kind }, verdict("finding", kind), h("span", {}, text, " ", action));
  const sorted = found.toSorted((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));
  return found.length > 0 && h("ul", { className: "finding-list" }, sorted.map(item));
}

/** A companion method's own findings. An alarm that has gone since is still told of, but is no longer an alarm. */
export function methodFindings({ run, overview }, update) {
  const { findings = [], snapshots = [], stamps } = overview;
  const ends = [snapshots.at(-1), snapshots.findLast((index) => !stamps[index].is_apart)];
  return findings.flatMap(({ kind, text, tag, snapshot }) => {
    const open = () => update({ run: run.key, epoch: stamps[snapshot].key, evidence: tag, asked: {} });
    const action = link("See the evidence", open);
    if (!snapshots.length || ends.includes(snapshot)) return [{ kind, text, action }];
    const earlier = `An alarm was last raised at ${stamps[snapshot].moment}, and not since: ${text}`;
    return kind === "alarm" ? [{ kind: "warning", text: earlier, action }] : [];
  });
}

/** Failed snapshots, the warnings that came with any snapshot, and files that cannot be read. */
export function snapshotWarnings({ run, overview }, update, prefix = "") {
  if (overview.problem) return [{ kind: "warning", text: prefix + overview.problem }];
  const { stamps, problems } = overview;
  const warning = (text, own) => {
    const last = own.findLast((stamp) => !stamp.is_apart) ?? own.at(-1);
    const named = overview.layers.at(-1)?.concepts.find(({ name }) => text.includes(`'${name}'`));
    const place = { run: run.key, epoch: last.key, view: "emergence", evidence: "notes" };
    const open = () => update(named ? { ...place, concept: named.name, neuron: null } : place);
    return { kind: "warning", text: prefix + text, action: link(`Go to ${last.moment}`, open) };
  };
  const failures = Map.groupBy(
    stamps.filter(({ failure }) => failure),
    ({ failure }) => failure,
  );
  const notes = [...new Set(stamps.flatMap((stamp) => stamp.notes))];
  const withNote = (text) => stamps.filter((stamp) => stamp.notes.includes(text));
  return [
    ...[...failures].map(([text, own]) =>
      warning(`${count(own.length, "snapshot")} failed (${listed(own)}): ${text}`, own),
    ),
    ...problems.map((text) => ({ kind: "warning", text: prefix + text })),
    ...notes.map((text) => warning(text, withNote(text))),
  ];
}

/** The classes that lie under no analysed concept. */
export function classesLeftOut({ layer }) {
  const covered = new Set(layer.concepts.flatMap(({ labels }) => labels));
  const names = layer.classes.filter((_, label) => !covered.has(label));
  const some = names.slice(0, 5).join(", ");
  const phrases = layer.concepts.filter((own) => own.is_model_labelled && !own.children.length).length;
  const text = `No concept covers ${names.length} of the ${layer.classes.length - phrases} classes, such as ${some}.`;
  return names.length ? [{ kind: "warning", text: `${text} Choose others with the option concepts=.` }] : [];
}

function listed(stamps) {
  const moments = stamps.map(({ moment }) => moment);
  return moments.length > 3 ? `${moments[0]}, …, ${moments.at(-1)}` : moments.join(", ");
}
