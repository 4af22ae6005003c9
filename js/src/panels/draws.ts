/** Predicted against actual drops, the chosen draw's image, and the worst sensitivity draw. */

import { axisFor, Chart } from "../chart";
import { h, rebuild, short } from "../dom";
import type { Scene, Still } from "../explorer/scene";
import type { Stage } from "../explorer/stage";
import { dropdown } from "../fields";
import { limitOf, paintMap } from "../paint";
import type { Display, DrawsPanel, MethodView, ResultView } from "../types";
import { stillOf } from "./still";

const differences = new WeakMap<Float32Array, Float32Array>();

function figure(caption: string | Node, still: HTMLElement): HTMLElement {
  return h("figure", {}, still, h("figcaption", {}, caption));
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

function worstDraw(panel: DrawsPanel, method: MethodView, scene: Scene, input: Still | undefined, display: Display) {
  const [original, moved] = [scene.map(method.map), scene.map(panel.worst?.[method.name])];
  if (!original || !moved || !input) return [];
  const limit = limitOf(original, display);
  const difference = differences.get(moved) ?? moved.map((value, at) => value - (original[at] ?? 0));
  differences.set(moved, difference); // it takes too long for each step through a volume
  return Object.entries({ Original: original, "Worst sensitivity draw": moved, Difference: difference }).map(
    ([caption, map]) =>
      figure(
        caption,
        stillOf(scene, caption, input, (canvas) => paintMap(canvas, scene.cut(map), input, display, limit)),
      ),
  );
}

export function drawsPanel(content: HTMLElement, panel: DrawsPanel, result: ResultView, stage: Stage): void {
  const choose = (draw: number) => stage.source.send("draw", { draw });
  const methods = result.methods.filter(({ map }) => map);
  const { scene, display } = stage;
  if (!scene) return;
  const arrived = [panel.perturbed, ...Object.values(panel.worst ?? {})].map((id) => Boolean(stage.source.blob(id)));
  rebuild(content, [panel, arrived, scene.key, { ...display, zoom: null }], () => {
    const [input, perturbed] = [scene.still(), scene.still(panel.perturbed)];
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
        ...worstDraw(panel, method, scene, input, display),
      ),
    );
    const help = "Click a point to see that draw's picture. A method's three maps share a colour scale.";
    const side = h(
      "div",
      { class: "xai-drawn" },
      scene && perturbed && figure(picker.element, stillOf(scene, "The perturbed image", perturbed)),
      h("p", { class: "xai-detail" }, help),
    );
    return [h("div", { class: "xai-draws" }, side, h("div", {}, ...rows))];
  });
}
