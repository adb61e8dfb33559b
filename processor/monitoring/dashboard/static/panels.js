// The head of the page: what is shown, and its figures.

import { link } from "./address.js";
import { byId, count, counted, element, figure, fill, percent, setText, visible } from "./text.js";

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

function tile([name, value, aside, isAmiss]) {
  const amount = element("dd", {}, element("b", { className: isAmiss ? "amiss" : "" }, value), element("small", {}, aside));
  return element("div", {}, element("dt", {}, name), amount);
}

export function showTiles(id, tiles) {
  byId(id).hidden = false;
  fill(byId(id), tiles, tile);
}

export function showFigures(now) {
  const scores = now.score_name === "reward" ? choiceFigures(now) : forecastFigures(now);
  showTiles("figures", [...scores, ["Rows learned", count(now.rows_seen), counted(now.step, "message")]]);
}

function kindOf(now) {
  const members = Object.keys(now.members).length;
  const method = members ? `a blend of ${counted(members, "member")}` : (UPDATES[now.update] ?? now.update);
  return [TASKS[now.score_name], counted(now.parameters, "parameter"), method, "every row is scored before it is learned"].join(" · ");
}

export function showAbout({ stream, key, points, key_count: keys }) {
  const path = key === null ? [stream] : [stream, key];
  document.title = visible([...path, "Driftline"].filter(Boolean).join(" · "));
  byId("about").hidden = !points.length && !keys;
  fill(byId("model-name"), [path], () => element("span", {}, ...(key === null ? [stream] : [link({ stream }, stream), ` / ${key}`])));
  setText(byId("model-kind"), points.length ? kindOf(points.at(-1)) : "A model for each key");
}
