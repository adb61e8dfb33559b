// Asks the server for the chosen model again and again, so a lost connection needs no mending.

import { CHARTS, rates, throughputChart } from "./charts.js";
import { coefficientsChart, effectsChart } from "./coefficients.js";
import { showDeadLetters, showModel } from "./panels.js";
import { draw } from "./plot.js";
import { surfaceChart } from "./surface.js";
import { byId, counted, element, fill, setText } from "./text.js";

// The stream and key, kept in the address so that a view can be shared.
let chosen = new URLSearchParams(location.search);
let showsClassifier = false;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function get(route, query) {
  const response = await fetch(`api/${route}?${query}`, { signal: AbortSignal.timeout(15_000) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

function remember(stream, key) {
  chosen.set("stream", stream);
  if (key !== null) chosen.set("key", key);
  if (location.search !== `?${chosen}`) history.replaceState(null, "", `?${chosen}`);
}

function choose(stream, key = null) {
  chosen = new URLSearchParams();
  remember(stream, key);
  byId("key").value = "";
  byId("matches").hidden = true;
  draw("surface", null);
  refreshView();
}

function showStatus(state, label, notice) {
  byId("status").dataset.state = byId("notice").dataset.state = state;
  setText(byId("status"), label);
  setText(byId("notice"), notice ?? "");
  byId("notice").hidden = !notice;
}

function showChoices({ streams, stream, key_count: keys }) {
  fill(byId("streams"), streams.map((name) => [name, name === stream]), ([name, current]) =>
    element("button", { ariaCurrent: String(current), onclick: () => choose(name) }, name),
  );
  byId("search").hidden = !keys;
  byId("key").placeholder = `Search ${counted(keys, "key")}`;
}

function showView(view) {
  const busy = view.throughput.slice(-10).some(([messages]) => messages);
  if (!view.connected) showStatus("lost", "Kafka is out of reach", view.notice);
  else showStatus(busy ? "live" : "idle", `${view.name} · ${busy ? "live" : "idle"}`, view.notice);
  showChoices(view);
  showDeadLetters(view);
  byId("model").hidden = !view.points.length;
  showsClassifier = view.points.at(-1)?.score_name === "accuracy";
  if (!view.points.length) return;
  remember(view.stream, view.key);
  const throughput = rates(view.throughput);
  showModel(view, throughput.at(-1));
  for (const [id, chart] of Object.entries(CHARTS)) draw(id, chart(view.points));
  draw("coefficients", coefficientsChart(view.points));
  draw("effects", effectsChart(view.points));
  draw("throughput", throughputChart(throughput));
}

async function refresh(route, show) {
  const asked = chosen;
  let answer;
  try {
    answer = await get(route, asked);
  } catch {
    showStatus("lost", "Disconnected", "The dashboard's server does not answer. Reconnecting…");
    return;
  }
  if (asked === chosen) show(answer);
}

const refreshView = () => refresh("view", showView);

async function refreshSurface() {
  if (!showsClassifier) return;
  await refresh("surface", (surface) => draw("surface", surfaceChart(surface)));
  if (byId("surface").hidden) await sleep(400);
}

async function repeat(task, pause) {
  for (;;) {
    if (!document.hidden) await task().catch(console.error);
    await sleep(pause);
  }
}

async function search() {
  const [stream, text] = [chosen.get("stream"), byId("key").value];
  const keys = await get("keys", new URLSearchParams({ stream, search: text })).catch(() => []);
  if (text !== byId("key").value || document.activeElement !== byId("key")) return;
  const match = (key) => element("button", { type: "button", onclick: () => choose(stream, key) }, key);
  const none = element("p", {}, "No such key has reported lately. Press Enter to wait for it.");
  byId("matches").replaceChildren(...(keys.length ? keys.map(match) : [none]));
  byId("matches").hidden = false;
}

function steerMatches(event) {
  const stops = [byId("key"), ...byId("matches").querySelectorAll("button")];
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") byId("matches").hidden = true;
  if (!move) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + move]?.focus();
}

byId("key").addEventListener("input", search);
byId("key").addEventListener("focus", search);
byId("search").addEventListener("keydown", steerMatches);
byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  if (byId("key").value) choose(chosen.get("stream"), byId("key").value);
  byId("key").blur();
});
document.addEventListener("click", ({ target }) => {
  if (!byId("search").contains(target)) byId("matches").hidden = true;
});

repeat(refreshView, 600);
repeat(refreshSurface, 150);
