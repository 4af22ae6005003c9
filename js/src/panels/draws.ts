/** Predicted against actual drops, the chosen draw's image, and the worst sensitivity draw. */

import { axisFor, Chart } from "../chart";
import { h, rebuild, short } from "../dom";
import type { Stage } from "../explorer/stage";
import { dropdown } from "../fields";
import { limitOf, paintMap, paintPicture } from "../paint";
import type { DrawsPanel, MethodView, ResultView } from "../types";

function figure(caption: string | Node, paint: (canvas: HTMLCanvasElement) => void): HTMLElement {
  const canvas = h("canvas", {
    role: "img",
    "aria-label": typeof caption === "string" ? caption : "The perturbed image",
  });
  paint(canvas);
  return h("figure", {}, canvas, h("figcaption", {}, caption));
}

function scatter(panel: DrawsPanel, method: MethodView, series: number, choose: (draw: number) => void) {
  const rows = (panel.rows ?? []).filter((row) => row.method === method.name);
  const across = axisFor(
    "actual drop",
    rows.map((row) => row.actual),
  );
  const predictions = rows.map((row) => row.predicted);
  // A blank map predicts only zeros, which give no scale.
  const up = predictions.some(Boolean)
    ? axisFor("predicted drop", predictions)
    : { ...across, label: "predicted drop" };
  const chart = new Chart(`${method.title}: predicted against actual drop`, across, up, 250, 180);
  const [low, high] = [Math.max(across.low, up.low), Math.min(across.high, up.high)];
  chart.guide([low, low], [high, high]);
  for (const { draw, actual, predicted } of rows) {
    const point = chart.point(
      series,
      actual,
      predicted,
      `Draw ${draw}: predicted ${short(predicted)}, actual ${short(actual)}`,
    );
    point.classList.add("xai-point");
    point.classList.toggle("xai-chosen", draw === panel.draw);
    point.addEventListener("click", () => choose(draw));
  }
  return chart.element;
}

function worstDraw(panel: DrawsPanel, method: MethodView, stage: Stage): HTMLElement[] {
  const [original, moved, backdrop] = [
    stage.plane(method.map),
    stage.plane(panel.worst?.[method.name]),
    stage.backdrop(),
  ];
  if (!original || !moved || !backdrop) return [];
  const limit = limitOf(original, stage.display);
  const difference = moved.map((value, pixel) => value - (original[pixel] ?? 0));
  return Object.entries({ Original: original, "Worst sensitivity draw": moved, Difference: difference }).map(
    ([caption, plane]) => figure(caption, (canvas) => paintMap(canvas, plane, backdrop, stage.display, limit)),
  );
}

export function drawsPanel(content: HTMLElement, panel: DrawsPanel, result: ResultView, stage: Stage): void {
  const choose = (draw: number) => stage.source.send("draw", { draw });
  const methods = result.methods.filter(({ map }) => map);
  const perturbed = stage.backdrop(panel.perturbed);
  const arrived = [Boolean(perturbed), ...Object.values(panel.worst ?? {}).map((id) => Boolean(stage.plane(id)))];
  rebuild(content, [panel, arrived, { ...stage.display, zoom: null }], () => {
    const picker = dropdown("Perturbation shown", (draw) => choose(Number(draw)));
    const draws = [...new Set(panel.rows?.map(({ draw }) => String(draw)))];
    picker.show(
      draws.map((name) => ({ name, title: `Draw ${name}` })),
      String(panel.draw),
    );
    picker.element.dataset.key = "draw";
    const rows = methods.map((method, series) =>
      h(
        "div",
        { class: "xai-draw-row" },
        h("b", {}, method.title),
        scatter(panel, method, series, choose),
        ...worstDraw(panel, method, stage),
      ),
    );
    const help = "Click a point to see that draw's picture. A method's three maps share a colour scale.";
    const side = h(
      "div",
      { class: "xai-drawn" },
      perturbed && figure(picker.element, (canvas) => paintPicture(canvas, perturbed)),
      h("p", { class: "xai-detail" }, help),
    );
    return [h("div", { class: "xai-draws" }, side, h("div", {}, ...rows))];
  });
}
