/** The chosen column over one model's images: its spread for each method, and against another column. */

import { asPercent, axisFor, Chart, seriesColour } from "../chart";
import { short } from "../dom";
import type { StudyView } from "../types";

function axisOf(view: StudyView, key: string, values: number[]) {
  const column = view.columns.find((candidate) => candidate.key === key);
  return axisFor(column?.label ?? key, values, column?.format === "percent" ? asPercent : short);
}

export function distributions(view: StudyView): SVGElement {
  const up = axisOf(
    view,
    view.plotted,
    view.boxes.flatMap(({ quantiles }) => quantiles),
  );
  const label = "median, middle half and 5–95% of images";
  const across = { label, low: -0.5, high: view.methods.length - 0.5, ticks: [] };
  const chart = new Chart(`Distribution of ${up.label} over images`, across, up, 420, 190);
  view.methods.forEach(({ name, title }, series) => {
    const box = view.boxes.find(({ method }) => method === name);
    if (!box) return;
    const [low, first, median, third, high] = box.quantiles;
    const colour = seriesColour(series);
    chart.line(
      colour,
      [low, high].map((end) => [series, end]),
    );
    chart.band(
      colour,
      [-0.25, 0.25].map((side) => [series + side, first, third]),
      0.3,
    );
    chart.point(series, series, median, `${title}: median ${up.format?.(median)}`);
  });
  return chart.element;
}

export function tradeOff(view: StudyView, open: (image: string) => void): SVGElement {
  const { points, methods } = view;
  const [xs, ys] = [points.map(({ x }) => x), points.map(({ y }) => y)];
  const [across, up] = [axisOf(view, view.against, xs), axisOf(view, view.plotted, ys)];
  const chart = new Chart(`${up.label} against ${across.label}, a point for each image`, across, up, 420, 190);
  for (const { method, image, x, y } of points) {
    const series = methods.findIndex(({ name }) => name === method);
    const point = chart.point(series, x, y, image);
    point.classList.add("xai-point");
    point.style.opacity = points.length > 100 ? "0.5" : "0.9";
    point.addEventListener("click", () => open(image));
  }
  return chart.element;
}
