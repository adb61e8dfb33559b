// A stream's dead letters: their counts by reason, and a page of the latest.

import { at, link } from "./address.js";
import { byId, count, element, fill } from "./text.js";

function letter({ stream, reason, detail, key, timestamp, source, value, place, is_cut }) {
  const href = `api/letter${at({ stream, place: place.join("-") })}`;
  const whole = is_cut ? [element("a", { href, target: "_blank" }, "Show it whole")] : [];
  const time = timestamp > 0 ? new Date(timestamp).toLocaleString() : "";
  const origin = `${source.topic}, partition ${source.partition}, offset ${source.offset}`;
  return element(
    "li",
    {},
    element("div", {}, element("b", {}, reason), element("small", {}, time)),
    element("div", {}, detail, element("small", {}, key === null ? origin : `${origin}, key ${key}`)),
    element("div", {}, element("code", {}, value || "(no value)"), ...whole),
  );
}

export function showDeadLetters({ front }) {
  byId("dead-letters").hidden = !front?.letters.counts.length;
  if (byId("dead-letters").hidden) return;
  const { counts, reason, kept, page, pages, shown } = front.letters;
  const total = counts.reduce((sum, [, some]) => sum + some, 0);
  const tabs = [[null, total], ...counts].map(([name, some]) => [name, some, name === reason]);
  fill(byId("reasons"), tabs, ([name, some, current]) =>
    link({ reason: name, page: null }, `${name ?? "all"} ${count(some)}`, { amend: true, ariaCurrent: String(current) }),
  );
  fill(byId("letters"), shown, letter);
  const steps = [page > 1 && ["Newer", page - 1], [`Page ${page} of ${pages}, of the latest ${count(kept)}`], page < pages && ["Older", page + 1]];
  fill(byId("pages"), pages > 1 ? steps.filter(Boolean) : [], ([text, to]) =>
    to ? link({ page: to }, text, { amend: true }) : element("span", {}, text),
  );
}
