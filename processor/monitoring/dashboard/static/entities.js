// One entity with its history and its latest scores, and the events that lead to entities.

import { link } from "./address.js";
import { showTiles } from "./panels.js";
import { showTable } from "./tables.js";
import { byId, count, duration, element, figure, moment, named, percent, signed } from "./text.js";

const RESOLUTIONS = { waiting: "waiting", defaulted: "default", labelled: "labelled", "timed out": "timed out" };

function scoreWriter({ task }) {
  const write = ["binary", "multiclass"].includes(task) ? percent : figure;
  return ({ score, of }) => (of === null ? write(score) : `${of} ${write(score)}`);
}

function outcome({ resolution, label, is_default }) {
  if (label === undefined) return element("span", { className: "muted" }, RESOLUTIONS[resolution] ?? "–");
  return is_default ? element("span", { className: "muted" }, `${label} (default)`) : element("b", {}, `${label}`);
}

const plainValue = (value) => (typeof value === "number" ? value.toLocaleString("en", { maximumSignificantDigits: 7 }) : value);

// The event's id and time, and under them its first numbers and its entities.
function about(event, entities, stream, own) {
  const links = event.entities.flatMap((value, at) =>
    value === null || entities[at] === own ? [] : [link({ stream, key: event.key, entity: entities[at], value }, named(value), { title: entities[at] })]);
  const numbers = event.numbers.filter(([, value]) => value !== null).map(([name, value]) => element("span", {}, `${name} ${plainValue(value)}`));
  const when = element("span", { className: "muted" }, event.time === null ? "" : moment(event.time));
  return element("div", { className: "event" }, element("div", {}, element("span", {}, event.id), when), element("div", {}, ...links, ...numbers));
}

const measure = (name, value) => (name.endsWith("seconds since its last event") ? count(value) : plainValue(value));

function reason({ feature, value, effect }) {
  const size = element("b", { className: effect > 0 ? "raises" : "lowers" }, signed(effect));
  return element("li", {}, size, element("span", {}, feature, element("span", { className: "muted" }, value === null ? "" : ` ${measure(feature, value)}`)));
}

function eventsTable({ events, reasons, entities }, { stream, settings }, own) {
  const write = scoreWriter(settings);
  const units = ["binary", "multiclass"].includes(settings.task) ? "log-odds" : "the label's units";
  const rows = events.map((event) => [event, reasons && Object.hasOwn(reasons, event.id) ? reasons[event.id] : null]);
  const cells = ([event, now]) => [
    about(event, entities, stream, own),
    write(event),
    outcome(event),
    now ? write(now) : "…",
    element("ul", { className: "reasons" }, ...(now?.effects ?? []).map(reason)),
  ];
  const note = events.length
    ? `“Now” is what the latest model makes of the event, with the history that it was served. The reasons are that model's, in ${units}.`
    : "The state has none of its events. It keeps those that were answered with an id.";
  const title = events.length && !reasons ? "Its latest events (loading the model for their reasons…)" : "Its latest events";
  return { title, headings: ["event", "served", "label", "now", "reasons"], rows, cells, note };
}

function historyTable({ history, usual }) {
  return {
    title: "Its history, as the model reads it",
    headings: ["", "now"],
    rows: [...history, ...usual.map(([name, value]) => [`usual ${name}`, Number(value.toPrecision(4))])],
    cells: ([name, value]) => [name, value === null ? "–" : measure(name, value)],
    note: "A count fades by half in its time. Labels, and amounts against the usual, are scores that are 0 for an ordinary entity.",
  };
}

export function showEntity(entity, view, name) {
  byId("entity").hidden = !entity;
  if (!entity) return;
  const [latest] = entity.events;
  showTiles("entity-figures", [
    ...(latest ? [["Latest score", scoreWriter(view.settings)(latest), latest.id]] : []),
    ["Idle for", duration(Math.max(0, entity.now - entity.last_event)), `since ${moment(entity.last_event)} UTC`],
  ]);
  showTable("entity-events", eventsTable(entity, view, name));
  showTable("entity-history", historyTable(entity));
}

export function showEvents(events, { stream, settings }) {
  const write = events && scoreWriter(settings);
  showTable("highest", events?.highest.length && {
    title: `The highest scores among the latest ${count(events.among)} events`,
    headings: ["event", "served", "label"],
    rows: events.highest,
    cells: (event) => [about(event, events.entities, stream), write(event), outcome(event)],
  });
}
