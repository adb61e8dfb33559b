// Late labels: how long they take, and their scores by the week of their events.

import { DASHED, colour, draw, faded, line, seriesColour } from "./plot.js";
import { showTable } from "./tables.js";
import { count, counted, duration, figure, moment, percent } from "./text.js";

const STATES = { complete: "complete", open: "not complete", partial: "partly seen" };

const day = ({ start }) => moment(start).slice(0, 10);

// The columns of a task's scores: each one's field, its heading, and how it is written.
function columnsOf({ task }) {
  if (task === "binary") return [["forecast", "forecast rate", percent], ["label", "true rate", percent], ["nll", "log loss", figure], ["auc", "AUC", figure]];
  if (task === "multiclass") return [["accuracy", "accuracy", percent], ["nll", "log loss", figure]];
  if (task === "choice") return [["forecast", "expected reward", figure], ["label", "reward", figure]];
  return [["forecast", "mean forecast", figure], ["label", "mean label", figure], ["mae", "error", figure], ["coverage", "coverage", percent]];
}

function weeksTable({ weeks, period }, settings) {
  const columns = columnsOf(settings);
  const has = (state) => weeks.some((week) => week.state === state);
  return {
    title: `Scores by the ${period} of the event`,
    headings: [`${period} from`, "", ...columns.map(([, heading]) => heading), "events", "waiting", "scored"],
    rows: [...weeks].reverse(),
    classOf: ({ state }) => (state === "complete" ? "" : "incomplete"),
    cells: (week) => [
      day(week),
      STATES[week.state],
      ...columns.map(([field, , write]) => write(week.scores[field] ?? null)),
      ...[week.events, week.waiting, week.scored].map(count),
    ],
    note: [
      has("open") && `A ${period} that is not complete has only its quicker labels, so its scores mislead.`,
      has("partial") && "Of one that was partly seen, some reports or events were gone before the dashboard read them.",
    ].filter(Boolean).join(" "),
  };
}

// Only complete weeks are drawn, and the others are shaded.
function weeksChart({ weeks, period }, settings) {
  if (!weeks.some(({ state }) => state === "complete")) return null;
  const columns = columnsOf(settings).slice(0, settings.task === "multiclass" ? 1 : 2);
  const styles = columns.length > 1 ? [[seriesColour(0), {}], [colour("text"), DASHED]] : [[seriesColour(0), {}]];
  const trace = ([field, name], at) => ({
    ...line(name, weeks.map(day), weeks.map(({ state, scores }) => (state === "complete" ? (scores[field] ?? null) : null)), ...styles[at]),
    mode: "lines+markers",
  });
  const [half, grey] = [(period === "week" ? 7 : 1) * 43_200, faded(colour("naive"), 0.18)];
  const shade = ({ start }) => ({ type: "rect", x0: moment(start - half), x1: moment(start + half), yref: "paper", y0: 0, y1: 1, fillcolor: grey, line: { width: 0 } });
  return {
    title: `By the ${period} of the event`,
    legend: [...columns.map(([, name], at) => [name, styles[at][0], at ? "dashed" : ""]), ["not complete", grey, "band"]],
    traces: columns.map(trace),
    layout: { shapes: weeks.filter(({ state }) => state !== "complete").map(shade) },
    x: { nticks: 5, tickangle: 0, range: [moment(weeks[0].start - half), moment(weeks.at(-1).start + half)] },
    y: { rangemode: "tozero", ...(columns[0][2] === percent ? { tickformat: ".4~%", hoverformat: ".2%" } : {}) },
  };
}

function delaysTable({ delays, timeout }, waiting, isOfOneModel) {
  const facts = `${counted(waiting, "event")} ${waiting === 1 ? "waits" : "wait"} for a label, for up to ${duration(timeout)}.`;
  const more = delays.length ? "The delays allow for labels that are still to come." : isOfOneModel ? "No label has come yet." : "Each key's page has its delays.";
  return {
    title: "How long labels take",
    headings: ["class", "labels", "half within", "nine tenths within"],
    rows: delays,
    cells: ({ class: name, labels, seconds }) => [name, count(labels), ...(seconds?.map(duration) ?? ["–", "–"])],
    note: `${facts} ${more}`,
  };
}

export function showLabels(labels, { key, settings, points, group_health }) {
  // The workers' count is the one at the top of the page, and the state's may be a moment apart.
  const waiting = key === null ? (group_health ?? labels)?.waiting : (points.at(-1)?.waiting ?? 0);
  showTable("delays", labels && delaysTable(labels, waiting, key !== null || !settings.has_keys));
  const hasWeeks = key === null && labels?.weeks.length;
  draw("by-week", hasWeeks ? weeksChart(labels, settings) : null);
  showTable("weeks", hasWeeks && weeksTable(labels, settings));
}
