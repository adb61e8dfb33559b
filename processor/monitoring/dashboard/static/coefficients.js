// What stands out in a model's reports. A linear model's coefficients each have their own units, and
// so a small panel of their own. The effects of `auto` share the forecast's units, and so one scale.

import { bulkRange, column, overSteps } from "./charts.js";
import { band, line, seriesColour } from "./plot.js";
import { element, figure } from "./text.js";

// Of a wide model only the clearest coefficients are kept, so one may be missing from some points.
function historyOf(points, name) {
  return points.flatMap(({ step, coefficients }) =>
    coefficients.filter(([other]) => other === name).map(([, mean, std]) => ({ step, mean, std })),
  );
}

export function coefficientPanels(points) {
  const { coefficients, parameters } = points.at(-1);
  const panels = coefficients.map(([name, mean, std], index) => {
    const history = historyOf(points, name);
    const [steps, color] = [column(history, "step"), seriesColour(index)];
    const edge = (sign) => history.map(({ mean, std }) => mean + 2 * sign * std);
    const spread = { customdata: history.map(({ std }) => 2 * std), hovertemplate: "%{y:,.10~g} ± %{customdata:.2~g}<extra></extra>" };
    const traces = [band(steps, edge(-1), edge(1), color), { ...line("", steps, column(history, "mean"), color), ...spread }];
    const y = { ...bulkRange(traces[0].y, [mean - 2 * std, mean + 2 * std]), nticks: 4 };
    const chart = overSteps(points, { title: name, traces, y });
    return { ...chart, legend: [], aside: `${figure(mean, std / 5)} ± ${figure(2 * std)}`, x: { ...chart.x, nticks: 4 } };
  });
  return [`${parameters > panels.length ? `The ${panels.length} clearest coefficients` : "Coefficients"}, ±2σ`, panels];
}

export function effectBars({ effects, score_name: score }) {
  if (!effects.length) return null;
  const bar = (size) => element("progress", { value: size / effects[0][1] });
  return {
    title: "The strongest effects",
    headings: ["effect", "", `σ, in ${score === "accuracy" ? "log-odds" : "the label's units"}`],
    rows: effects,
    cells: ([name, size]) => [name, bar(size), figure(size)],
  };
}
