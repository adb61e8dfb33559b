// What the stored model has learned: every coefficient or effect, its shapes, and its calibration.

import { amended, chosen, go, link } from "./address.js";
import { DASHED, colour, draw, drawPanels, line, seriesColour } from "./plot.js";
import { showTable, table } from "./tables.js";
import { byId, count, figure, figures, isNews, percent, plain, replace, setText } from "./text.js";

const FIRST_ROWS = 100;

// Each column's heading, its value in a row of [name, amount, std], and any own way to write that.
const COLUMNS = {
  coefficients: [
    ["name", ([name]) => name, String],
    ["mean", ([, mean]) => mean, (mean, [, , std]) => figure(mean, std / 5)],
    ["±2σ", ([, , std]) => 2 * std],
    ["σ from 0", ([, mean, std]) => Math.abs(mean) / (std || 1)],
  ],
  effects: [
    ["name", ([name]) => name, String],
    ["uncertainty", ([, , std]) => std],
    ["size", ([, size]) => size],
  ],
};

const collator = new Intl.Collator("en", { numeric: true });

// `sort` is a heading, after a minus for the largest first. The last column is the default.
function sorted(rows, columns, sort) {
  const [name, value] = columns.find(([name]) => [name, `-${name}`].includes(sort)) ?? columns.at(-1);
  const sign = sort === name ? 1 : -1;
  const compare = name === "name" ? collator.compare : (a, b) => a - b;
  return [[...rows].sort((a, b) => sign * compare(value(a), value(b))), name, sign];
}

// Until the stored model has been read, its latest report gives the first few.
export function showTerms(inspection, point) {
  const source = inspection ?? point;
  const kind = ["coefficients", "effects"].find((kind) => source[kind].length);
  const [find, sort, all] = ["find", "sort", "all"].map((part) => chosen().get(part));
  byId("terms").hidden = !kind;
  if (!kind || byId("term-table").matches(":active") || !isNews(byId("terms"), [source[kind], !inspection, find, sort, all])) return;
  const found = source[kind].filter(([name]) => name.toLowerCase().includes((find ?? "").toLowerCase()));
  const [rows, by, sign] = sorted(found, COLUMNS[kind], sort);
  const heading = ([name]) => {
    const rising = name === by ? sign < 0 : name === "name";
    const arrow = name === by ? (sign > 0 ? " ▲" : " ▼") : "";
    return link({ sort: rising ? name : `-${name}` }, name + arrow, { amend: true, id: `sort-${name}` });
  };
  const cells = (row) => COLUMNS[kind].map(([, value, write]) => (write ? write(value(row), row) : figure(value(row))));
  const shown = all ? rows : rows.slice(0, FIRST_ROWS);
  const more = shown.length < rows.length ? [link({ all: 1 }, `Show all ${count(rows.length)}`, { amend: true })] : [];
  replace(byId("term-table"), [table({ headings: COLUMNS[kind].map(heading), rows: shown, cells }), ...more]);
  const share = find ? `${count(rows.length)} of ` : inspection ? "All " : "The first ";
  setText(byId("term-count"), `${share}${count(source[kind].length)} ${kind}`);
  if (document.activeElement !== byId("find")) byId("find").value = find ?? "";
}

function shape({ name, x, curves }) {
  const values = curves.flatMap(([, values]) => values);
  const stops = x.map((stop) => (typeof stop === "string" ? plain(stop) : stop));
  return {
    title: name,
    aside: figures([Math.min(...values), Math.max(...values)]).join(" to "),
    legend: curves.length > 1 ? curves.map(([name], index) => [name, seriesColour(index)]) : [],
    traces: curves.map(([name, values], index) => line(plain(name), stops, values, seriesColour(index))),
    x: { nticks: 7, tickangle: 0 },
    y: { nticks: 4 },
  };
}

function calibration(groups) {
  if (!groups?.length) return null;
  const [forecast, share] = [0, 1].map((index) => groups.map((group) => group[index]));
  const most = Math.min(1.02, 1.1 * Math.max(...forecast, ...share));
  const scale = { range: [-0.02 * most, most], tickformat: ".4~%", hoverformat: ".1%" };
  return {
    title: "Calibration",
    legend: [["share of positives, by forecast", seriesColour(0), "dot"], ["ideal", colour("naive"), "dashed"]],
    traces: [
      { ...line("ideal", [0, 1], [0, 1], colour("naive"), DASHED), hoverinfo: "skip" },
      { ...line("positives", forecast, share, seriesColour(0)), mode: "lines+markers" },
    ],
    x: scale,
    y: scale,
  };
}

function thresholds(columns) {
  const headings = ["threshold", "flagged", "precision", "recall"];
  const rows = columns?.threshold.map((_, index) => headings.map((name) => columns[name][index])).filter(([at]) => at !== null);
  if (!rows?.length) return null;
  const written = figures(rows.map(([at]) => at));
  const cells = (row) => [written[rows.indexOf(row)], ...row.slice(1).map(percent)];
  return { title: "Flagging from a probability", headings, rows, cells };
}

export function showInspection(inspection) {
  const panels = inspection?.shapes.map(shape) ?? [];
  const of = inspection?.shapes[0]?.curves.length === 1 ? `Mean forecast (${inspection.shapes[0].curves[0][0]})` : "Mean forecasts";
  drawPanels("shapes", `${of}, as one field changes`, panels);
  draw("calibration", calibration(inspection?.calibration));
  showTable("thresholds", thresholds(inspection?.thresholds));
}

byId("find").addEventListener("input", ({ target }) => go(amended({ find: target.value || null }), "replaceState"));
