// A stream as a whole: whether it is alive, and how all its models fare.

import { link } from "./address.js";
import { besideNaive, besideTarget, throughputChart } from "./charts.js";
import { showTiles } from "./panels.js";
import { draw } from "./plot.js";
import { showTable } from "./tables.js";
import { byId, count, counted, duration, figure, named, percent, setText } from "./text.js";

const RATE_SECONDS = 5;
const LIVE_SECONDS = 10;

function trouble({ state, lag, age, topics }) {
  const unread = lag ? `About ${counted(lag, "record")} of input ${lag === 1 ? "is" : "are"} unread` : "No input is waiting";
  const commit = age === null ? "no worker has committed yet" : `the last commit was ${duration(age)} ago`;
  const facts = topics.length ? `${unread}, and ${commit}.` : "None has committed yet.";
  if (state === "stopped") return `No worker is running. ${facts} Start one with \`driftline run\`.`;
  if (state === "stalled") return `A worker has stalled. ${facts} See its log.`;
  if (state === "starting") return `A worker is starting, and first restores and compiles its models. ${facts}`;
  return null;
}

export function showStatus(state, label, warning = null, notice = null) {
  byId("status").dataset.state = byId("warning").dataset.state = state;
  setText(byId("status"), label);
  for (const [id, text] of Object.entries({ warning, notice })) {
    setText(byId(id), text ?? "");
    byId(id).hidden = !text;
  }
}

export function showLiveness({ name, connected, notice, group_health: health, input_age: age }) {
  if (!connected) return showStatus("lost", "Kafka is out of reach", notice);
  if (health && trouble(health)) {
    return showStatus(health.state === "starting" ? "starting" : "lost", `${name} · ${health.state}`, trouble(health), notice);
  }
  if (age !== null && age < LIVE_SECONDS) return showStatus("live", `${name} · live`, null, notice);
  return showStatus("idle", `${name} · ${age === null ? "idle" : `last input ${duration(age)} ago`}`, null, notice);
}

// Messages and rows a second, averaged over the few seconds up to each one.
function rates(seconds) {
  const mean = (some, index) => some.reduce((sum, second) => sum + second[index], 0) / RATE_SECONDS;
  const windows = seconds.slice(RATE_SECONDS - 1).map((_, start) => seconds.slice(start, start + RATE_SECONDS));
  return windows.map((some) => [mean(some, 0), mean(some, 1)]);
}

function healthTiles({ group_health, front, settings }, [messages, rows]) {
  const letters = front.letters.counts.reduce((sum, [, some]) => sum + some, 0);
  const isUnwell = ["stalled", "stopped"].includes(group_health?.state);
  const ofWorkers = group_health && [
    ["Lag", count(group_health.lag), "offsets", isUnwell && group_health.lag > 0],
    ["Last commit", group_health.age === null ? "never" : `${duration(group_health.age)} ago`, counted(group_health.workers, "worker"), isUnwell],
    settings?.label_timeout !== null && ["Waiting for a label", count(group_health.waiting), "events"],
  ].filter(Boolean);
  return [
    ...(ofWorkers ?? []),
    ["Dead letters", count(letters), front.letters.counts[0]?.[0] ?? "", letters > 0],
    ["Rows a second", count(rows), counted(Math.round(messages), "message")],
  ];
}

function pooledTiles({ front: { standing }, group_health, key_count: keys, reported_keys }) {
  return [
    standing.loss_name && [`Recent ${standing.loss_name}, all keys`, figure(standing.loss), `naive ${figure(standing.naive)}`],
    Number.isFinite(standing.coverage) && ["Interval coverage", percent(standing.coverage), "target 90%"],
    ["Keys", count(Math.max(keys, group_health?.models ?? 0)), `${count(reported_keys)} reported lately`],
  ].filter(Boolean);
}

function pooledCharts({ pooled, standing }) {
  const times = pooled.map(({ second }) => new Date(1000 * second));
  const [loss, naive, coverage] = ["loss", "naive", "coverage"].map((field) => pooled.map((each) => each[field]));
  // At least a minute wide, or a lone point would get ticks in microseconds.
  const x = { nticks: 4, tickangle: 0, range: [new Date(Math.min(times[0], times.at(-1) - 60_000)), new Date(+times.at(-1) + 1000)] };
  return [
    standing.loss === null ? null : { title: `Recent ${standing.loss_name} of all keys`, x, ...besideNaive(times, loss, naive, "naive") },
    standing.coverage === null ? null : { title: "Interval coverage of all keys", x, ...besideTarget(times, coverage) },
  ];
}

function standings(title, heading, rows, place) {
  if (!rows.length) return null;
  const hasIntervals = rows.some(({ coverage }) => coverage !== null);
  const cells = (row) => [
    place(row),
    `${row.loss_name} ${figure(row.loss)}`,
    figure(row.naive),
    ...(hasIntervals ? [percent(row.coverage)] : []),
    row.rows_seen === null ? "–" : count(row.rows_seen),
  ];
  return { title, headings: [heading, "recent", "naive", ...(hasIntervals ? ["coverage"] : []), "rows"], rows, cells };
}

export function showFront(view) {
  const { stream, front } = view;
  const exists = front !== null && Boolean(front.standing.loss_name || view.group_health || view.key_count || front.letters.counts.length);
  byId("health").hidden = byId("stream").hidden = !exists;
  if (!exists) return;
  const throughput = rates(view.throughput);
  showTiles("health", healthTiles(view, throughput.at(-1)));
  draw("throughput", throughputChart(throughput));
  // Under a period the naive forecast of a report says nothing, and the series have scores of their own.
  const isPooled = view.key_count > 0 && !view.points.length && !view.settings?.period;
  if (isPooled) showTiles("figures", pooledTiles(view));
  const [loss, coverage] = isPooled && front.pooled.length ? pooledCharts(front) : [null, null];
  draw("pooled-loss", loss);
  draw("pooled-coverage", coverage);
  showTable("worst", standings("The worst keys, against their naive forecasts", "key", view.settings?.period ? [] : front.worst, ({ key }) => link({ stream, key }, named(key))));
  showTable("rivals", standings("Streams that read this topic", "stream", front.rivals, ({ stream }) => link({ stream }, stream)));
}
