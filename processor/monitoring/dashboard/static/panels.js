// The head of the page: what is shown, and its figures.

import { chosen, link } from "./address.js";
import { byId, count, counted, element, figure, fill, named, percent, setText, visible } from "./text.js";

const UPDATES = { ridge: "ridge update", "r-vga": "R-VGA update" };
const TASKS = { binary: "Classification", multiclass: "Classification", regression: "Regression", count: "Counts", choice: "Choice" };
const TASKS_BY_SCORE = { accuracy: "Classification", MAE: "Numbers", reward: "Choice" }; // until the settings are known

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

function tile([name, value, aside, isAmiss]) {
  const amount = element("dd", {}, element("b", { className: isAmiss ? "amiss" : "" }, value), element("small", {}, aside));
  return element("div", {}, element("dt", {}, name), amount);
}

export function showTiles(id, tiles) {
  byId(id).hidden = !tiles.length;
  fill(byId(id), tiles, tile);
}

export function showFigures(now) {
  const scores = now.score_name === "reward" ? choiceFigures(now) : forecastFigures(now);
  showTiles("figures", [...scores, ["Rows learned", count(now.rows_seen), counted(now.step, "message")]]);
}

function kindOf(now, settings) {
  const task = TASKS[settings?.task] ?? TASKS_BY_SCORE[now?.score_name];
  if (settings?.period) {
    const ahead = settings.horizon ? `forecast ${counted(settings.horizon, "period")} ahead` : null;
    return [`${task} of “${settings.target}”`, `periods of ${settings.period}`, ahead].filter(Boolean).join(" · ");
  }
  if (!now) return settings?.has_keys === false ? task : "A model for each key";
  const members = Object.keys(now.members).length;
  const method = members ? `a blend of ${counted(members, "member")}` : (UPDATES[now.update] ?? now.update);
  return [task, counted(now.parameters, "parameter"), method, "every row is scored before it is learned"].join(" · ");
}

// The way from the stream to what is shown, each step a link but the last.
export function showAbout({ stream, key, points, key_count: keys, settings, is_quiet }) {
  const [series, entity, value] = ["series", "entity", "value"].map((part) => chosen().get(part));
  const detail = entity === null ? (series === null ? null : series || "its series") : `${entity} ${value}`;
  const path = [[stream, { stream }], [key, { stream, key }], [detail]].filter(([name]) => name !== null);
  document.title = visible([...path.map(([name]) => name), "Driftline"].filter(Boolean).join(" · "));
  byId("about").hidden = !points.length && !keys && !settings;
  const step = ([name, parts], at) => (at < path.length - 1 ? [link(parts, named(name)), " / "] : [named(name)]);
  fill(byId("model-name"), [path], () => element("span", {}, ...path.flatMap(step)));
  const source = is_quiet && points.length ? " · as stored, with no recent report" : "";
  setText(byId("model-kind"), entity === null ? kindOf(points.at(-1), settings) + source : "");
}
