// Asks the server for the chosen view again and again, so a lost connection needs no mending.

import { amended, chosen, link } from "./address.js";
import { CHARTS } from "./charts.js";
import { coefficientPanels, effectBars } from "./coefficients.js";
import { showFront, showLiveness, showStatus } from "./health.js";
import { showDeadLetters } from "./letters.js";
import { showAbout, showFigures } from "./panels.js";
import { draw, drawPanels } from "./plot.js";
import { showInspection, showTerms } from "./inspection.js";
import { showSearch } from "./search.js";
import { get } from "./server.js";
import { showStored } from "./stored.js";
import { surfaceChart } from "./surface.js";
import { showTable } from "./tables.js";
import { byId, fill } from "./text.js";

let model = { name: null, point: null, inspection: null }; // the one that is shown
let shown = { place: null, view: null };

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function showModel({ stream, key, points, settings }) {
  const name = JSON.stringify([stream, key]);
  if (name !== model.name) {
    model = { name, inspection: null };
    draw("surface", null);
    showInspection(null);
  }
  model.point = points.at(-1);
  byId("model").hidden = !model.point;
  if (!model.point) return;
  if (!settings?.period) showFigures(model.point);
  for (const [id, chart] of Object.entries(CHARTS)) draw(id, chart(points));
  drawPanels("coefficients", ...coefficientPanels(points));
  showTable("effects", effectBars(model.point));
  showTerms(model.inspection, model.point);
}

function showView(view) {
  // The server picks the first stream to have reported, and the address then keeps to it.
  if (!chosen().has("stream") && (view.front?.standing.loss_name || view.points.length || view.key_count)) history.replaceState(null, "", amended({ stream: view.stream }));
  fill(byId("streams"), view.streams.map((name) => [name, name === view.stream]), ([stream, current]) =>
    link({ stream }, stream, { ariaCurrent: String(current) }),
  );
  byId("figures").hidden = true;
  for (const show of [showLiveness, showAbout, showModel, showFront, showDeadLetters]) show(view);
  showSearch({ stream: view.stream, key: view.key, keys: view.key_count });
  const place = JSON.stringify([view.stream, ...["key", "series", "entity", "value"].map((part) => chosen().get(part))]);
  const hasMoved = place !== shown.place;
  shown = { place, view };
  if (!hasMoved) return;
  showStored({}, view);
  refreshStored();
}

async function refresh(route, show) {
  const asked = location.search;
  let answer;
  try {
    answer = await get(route, chosen());
  } catch {
    showStatus("lost", "Disconnected", "The dashboard's server does not answer. Reconnecting…");
    return;
  }
  if (asked === location.search) show(answer);
}

const refreshView = () => refresh("view", showView);

async function refreshStored() {
  const { view } = shown;
  if (view?.settings && view.stream === chosen().get("stream")) await refresh("stored", (stored) => showStored(stored, view));
}

async function refreshSurface() {
  if (model.point?.score_name !== "accuracy") return;
  await refresh("surface", (surface) => draw("surface", surfaceChart(surface)));
  if (byId("surface").hidden) await sleep(400);
}

async function refreshInspection() {
  if (!model.point || shown.view.settings?.period) return;
  await refresh("inspection", (inspection) => inspection && showInspection((model.inspection = inspection)));
}

async function repeat(task, pause) {
  for (;;) {
    if (!document.hidden) await task().catch(console.error);
    await sleep(pause);
  }
}

addEventListener("popstate", refreshView);
repeat(refreshView, 600);
repeat(refreshSurface, 150);
repeat(refreshInspection, 1000);
repeat(refreshStored, 1000);
