// The findings, alarms and warnings of a run, as `{ kind, when, text, advice, action }`. The action is a link to the
// evidence.
import { h, link } from "./dom.js";
import { verdict, withTerms } from "./tooltips.js";
import { capital, count, listMoments } from "./words.js";

const KINDS = ["alarm", "warning", "result"];

export function findingList(findings) {
  const sorted = findings.toSorted((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));
  return findings.length > 0 && h("ul", { className: "finding-list" }, sorted.map(findingItem));
}

function findingItem({ kind, when, text, advice, action }) {
  const date = when && h("b", {}, `${capital(when)}: `);
  const sentence = h("span", {}, date, withTerms(text), " ", action, advice && h("div", {}, advice));
  return h("li", { className: kind }, verdict("finding", kind), sentence);
}

/**
 * A companion method's findings in one snapshot, by default the last of training. Each is dated.
 *
 * An alarm that has gone since is still told of, as a warning. The end of training and the test runs after it are shown
 * together, since neither overrules the other.
 */
export function methodFindings({ run, overview }, update, snapshot) {
  const { findings, snapshots = [], stamps } = overview;
  if (!snapshots.length) return [];
  const training = snapshots.filter((index) => !stamps[index].is_apart);
  const apart = snapshots.filter((index) => stamps[index].is_apart);
  const end = training.at(-1);
  const at = snapshot ?? end ?? apart.at(-1);

  const alarmsAt = (index) => findings[index]?.filter(({ kind }) => kind === "alarm") ?? [];
  const hasAlarm = (index, subject) => alarmsAt(index).some((alarm) => alarm.subject === subject);

  function dated(finding, index) {
    const open = () => update({ run: run.key, epoch: stamps[index].key, evidence: finding.tag, asked: {} });
    return { ...finding, when: stamps[index].moment, action: link("See the evidence", open) };
  }

  /** When the alarm began that stands at `index`, in a sentence. */
  function onset({ subject }, index) {
    const before = training.filter((earlier) => earlier <= index);
    const lastWithout = before.findLastIndex((earlier) => !hasAlarm(earlier, subject));
    const first = before[lastWithout + 1];
    if (lastWithout < 0) return `It has stood since the first snapshot (${stamps[first].moment}).`;
    const clear = stamps[before[lastWithout]].moment;
    if (first === index) return `It is new: at ${clear} there was none.`;
    return `It has stood since ${stamps[first].moment}; at ${clear} there was none.`;
  }

  function findingsAt(index) {
    const isTraining = training.includes(index);
    return findings[index].map((finding) => {
      let { text } = finding;
      if (isTraining && finding.kind === "alarm") text += ` ${onset(finding, index)}`;
      if (!isTraining && finding.kind === "result" && alarmsAt(end).length) {
        text += ` That does not lift the alarm of ${stamps[end].moment}: images that lack its cause cannot show it.`;
      }
      return dated({ ...finding, text }, index);
    });
  }

  function bygoneAlarms(until) {
    const lastSeen = new Map();
    for (const index of training.filter((earlier) => earlier <= until)) {
      for (const alarm of alarmsAt(index)) lastSeen.set(alarm.subject, { alarm, index });
    }
    const gone = [...lastSeen.values()].filter(({ index }) => index !== until);
    return gone.map(({ alarm, index }) => {
      const text = `An alarm that has not been raised since. ${alarm.text}`;
      return dated({ kind: "warning", text, tag: alarm.tag }, index);
    });
  }

  if (apart.includes(at)) return [...findingsAt(at), ...(alarmsAt(end).length ? findingsAt(end) : [])];
  if (!training.includes(at)) return [];
  const later = at === end ? apart.flatMap(findingsAt) : [];
  return [...findingsAt(at), ...bygoneAlarms(at), ...later];
}

/** Failed and damaged snapshots, other files that cannot be read, and the warnings that came with any snapshot. */
export function snapshotWarnings({ run, overview }, update, prefix = "") {
  if (overview.problem) return [{ kind: "warning", text: prefix + overview.problem }];
  const { stamps, problems } = overview;

  function warning(text, concerned) {
    const last = concerned.findLast((stamp) => !stamp.is_apart) ?? concerned.at(-1);
    const place = { run: run.key, epoch: last.key, view: "emergence", evidence: "notes" };
    const named = overview.layers.at(-1)?.concepts.find(({ name }) => text.includes(`'${name}'`));
    if (named) Object.assign(place, { concept: named.name, neuron: null });
    return { kind: "warning", text: prefix + text, action: link(`Go to ${last.moment}`, () => update(place)) };
  }

  const warnings = [];
  const failed = stamps.filter((stamp) => stamp.failure && !stamp.is_damaged);
  for (const [failure, concerned] of Map.groupBy(failed, (stamp) => stamp.failure)) {
    const text = `${count(concerned.length, "snapshot")} failed (${listMoments(concerned)}): ${failure}`;
    warnings.push(warning(text, concerned));
  }
  for (const text of problems) warnings.push({ kind: "warning", text: prefix + text });
  for (const text of new Set(stamps.flatMap((stamp) => stamp.notes))) {
    const concerned = stamps.filter((stamp) => stamp.notes.includes(text));
    warnings.push(warning(text, concerned));
  }
  return warnings;
}

/** The classes that lie under no analysed concept. */
export function classesLeftOut({ layer }) {
  const covered = new Set(layer.concepts.flatMap(({ labels }) => labels));
  const names = layer.classes.filter((_, label) => !covered.has(label));
  if (!names.length) return [];
  const phrases = layer.concepts.filter((concept) => concept.is_model_labelled && !concept.children.length);
  const total = layer.classes.length - phrases.length;
  const text = `No concept covers ${names.length} of the ${total} classes, such as ${names.slice(0, 5).join(", ")}.`;
  return [{ kind: "warning", text: `${text} Choose others with the option concepts=.` }];
}
