// The parts of the page that are text: the model's name, its figures, the dead letters.

import { byId, count, counted, element, figure, fill, percent, setText } from "./text.js";

const UPDATES = { ridge: "ridge update", "r-vga": "R-VGA update" };
const TASKS = { accuracy: "Classification", MAE: "Regression", reward: "Choice" };

function thirdFigure(now, classifies) {
  if (!classifies) return ["Interval coverage", percent(now.coverage), "target 90%"];
  if (now.total_auc !== null) return ["Recent AUC", figure(now.auc), `overall ${figure(now.total_auc)}`];
  return ["Overall accuracy", percent(now.total_score), `naive ${percent(now.total_baseline_score)}`];
}

function choiceFigures(now) {
  const [name, share] = Object.entries(now.shares).sort(([, a], [, b]) => b - a)[0] ?? ["", null];
  return [
    ["Recent reward", figure(now.score), "a row"],
    ["Overall reward", figure(now.total_score), `even split ${figure(now.total_baseline_score)}`],
    ["Most picked", percent(share), name],
  ];
}

function forecastFigures(now) {
  const classifies = now.score_name === "accuracy";
  const score = classifies ? percent : figure;
  return [
    [classifies ? "Recent accuracy" : "Recent error", score(now.score), `naive ${score(now.baseline_score)}`],
    ["Recent log loss", figure(now.nll), now.baseline_nll === null ? "nats a row" : `naive ${figure(now.baseline_nll)}`],
    thirdFigure(now, classifies),
  ];
}

function figures(now, [messages, rows]) {
  return [
    ...(now.score_name === "reward" ? choiceFigures(now) : forecastFigures(now)),
    ["Rows learned", count(now.rows_seen), counted(now.step, "message")],
    ["Rows a second", count(rows), counted(Math.round(messages), "message")],
  ];
}

function tile([name, value, aside]) {
  const amount = element("dd", {}, element("b", {}, value), element("small", {}, aside));
  return element("div", {}, element("dt", {}, name), amount);
}

export function showModel({ stream, key, points }, rate) {
  const now = points.at(-1);
  const task = TASKS[now.score_name];
  const members = Object.keys(now.members).length;
  const method = members ? `a blend of ${counted(members, "member")}` : (UPDATES[now.update] ?? now.update);
  const kind = [task, counted(now.parameters, "parameter"), method];
  setText(byId("model-name"), key === null ? stream : `${stream} / ${key}`);
  setText(byId("model-kind"), `${kind.join(" · ")} · every row is scored before it is learned`);
  fill(byId("figures"), figures(now, rate), tile);
}

function letter({ reason, detail, key, timestamp, source, value }) {
  const time = timestamp > 0 ? new Date(timestamp).toLocaleString() : "";
  const origin = `${source.topic}, partition ${source.partition}, offset ${source.offset}`;
  return element(
    "li",
    {},
    element("div", {}, element("b", {}, reason), element("small", {}, time)),
    element("div", {}, detail, element("small", {}, key === null ? origin : `${origin}, key ${key}`)),
    element("code", {}, value || "(no value)"),
  );
}

export function showDeadLetters({ points, dead_letters: letters, dead_letter_count: total }) {
  byId("dead-letters").hidden = !points.length && !total;
  const shown = total > letters.length ? `, the latest ${letters.length} shown` : "";
  setText(byId("dead-letter-count"), total ? `${count(total)} seen${shown}` : "None seen");
  fill(byId("letters"), letters, letter);
}
