/** The two formulas with the actual numbers, and the perturbations tried so far. */

import { h, share, short } from "../dom";
import { exact } from "../numbers";
import type { ToyView } from "../types";
import { grid } from "./grids";
import { bracketed, fixed, holding } from "./sums";

const precise = (value: number | null) =>
  value === null ? "undefined" : Math.abs(value) < 1e-12 ? "0" : short(value, 3);
const result = (value: number) => fixed(value, 3, 5);
const sum = (...parts: (string | Node)[]) => h("div", { class: "xai-sum" }, ...parts);

function step(title: string, ...content: (HTMLElement | false)[]): HTMLElement {
  return h("div", { class: "xai-step" }, h("b", {}, title), ...content);
}

function classBars(view: ToyView): HTMLElement[] {
  return ["x", "x − I"].flatMap((input, when) =>
    view.classes.map((name, index) => {
      const probability = view.probabilities[when]?.[index] ?? 0;
      const bar = h("div", { class: "xai-bar" }, h("i", { class: "xai-fill", style: `width: ${share(probability)}` }));
      return h(
        "div",
        { class: "xai-class-bar" },
        h("span", {}, `${name} at ${input}`),
        bar,
        h("span", {}, `${(100 * probability).toFixed(1)}%`),
      );
    }),
  );
}

/** The four sums, each as its left side with the sign, and its result. */
export function sumsOf(view: ToyView) {
  const line = (operands: number[], work: (v: number[]) => number, write: (t: string[]) => string, answer: string) => {
    const { texts, sign } = holding(operands, work, answer);
    return { left: operands.length ? `${write(texts)} ${sign} ` : "", texts, answer };
  };
  const noise = view.grids.noise.filter(Boolean);
  return {
    predicted: line(
      view.grids.scored.filter((_, index) => view.grids.noise[index]),
      (scored) => scored.reduce((total, value, index) => total + value * (noise[index] ?? 0), 0),
      (texts) => texts.map((text, index) => `${bracketed(exact(noise[index] ?? 0))} × ${bracketed(text)}`).join(" + "),
      result(view.predicted),
    ),
    actual: line(
      view.logits.map((logits) => logits[0] ?? 0),
      ([before = 0, after = 0]) => before - after,
      ([before, after]) => `${before} − ${bracketed(after)}`,
      result(view.actual),
    ),
    infidelity: line(
      [view.predicted, view.actual],
      ([predicted = 0, actual = 0]) => (predicted - actual) ** 2,
      ([predicted, actual]) => `(${predicted} − ${bracketed(actual)})²`,
      precise(view.infidelity),
    ),
    sensitivity: line(
      [view.sensitivity_abs, view.norm],
      ([change = 0, norm = 0]) => change / norm,
      (texts) => texts.join(" / "),
      precise(view.sensitivity),
    ),
  };
}

export function working(view: ToyView): HTMLElement[] {
  const { grids } = view;
  const sums = sumsOf(view);
  const worked = (name: keyof typeof sums, lead = "") =>
    sum(lead + sums[name].left, h("b", { "data-metric": name }, sums[name].answer));
  const unscaled = grids.scored.some((value, index) => Math.abs(value - (grids.attribution[index] ?? 0)) > 1e-6);
  const limit = Math.max(...grids.products.map(Math.abs));
  return [
    step(
      "1. Predicted drop, I·Φ",
      grid("I × Φ, cell by cell", grids.products, { limit, digits: 3 }),
      worked("predicted"),
      unscaled &&
        h(
          "p",
          { class: "xai-detail" },
          "Φ here is the path's mean gradient: the attribution without its factor x − b.",
        ),
    ),
    step(
      "2. Actual drop, f(x) − f(x − I)",
      ...classBars(view),
      worked("actual"),
      h("p", { class: "xai-detail" }, `f is class ${view.classes[0]}'s logit.`),
    ),
    step(
      "3. Infidelity, their squared difference",
      worked("infidelity"),
      h("b", { class: "xai-apart" }, "Sensitivity, the map's change"),
      sum("‖Φ(x − I) − Φ(x)‖ = ", h("b", {}, sums.sensitivity.texts[0])),
      worked("sensitivity", "relative to ‖Φ(x)‖: "),
    ),
  ];
}

export function tried(view: ToyView): HTMLElement[] {
  const count = view.tried.at(-1)?.number;
  if (!count)
    return [h("p", { class: "xai-detail" }, "Each perturbation that you try is one draw, and is listed here.")];
  const row = (head: string, ...cells: string[]) =>
    h("tr", {}, h("th", { scope: "row" }, head), ...cells.map((cell) => h("td", {}, cell)));
  const inWords = (noise: number[]) =>
    [0, 3, 6]
      .map((first) =>
        noise
          .slice(first, first + 3)
          .map(exact)
          .join(" "),
      )
      .join("  |  ");
  const head = h(
    "tr",
    {},
    ...["Draw", "I, row by row", "Squared difference", "Relative change"].map((text) =>
      h("th", { scope: "col" }, text),
    ),
  );
  const rows = view.tried.map((draw) =>
    row(String(draw.number), inWords(draw.noise), precise(draw.infidelity), precise(draw.sensitivity)),
  );
  const total = row(
    `All ${count}`,
    "",
    `infidelity = mean = ${precise(view.mean)}`,
    `max-sensitivity = maximum = ${precise(view.maximum)}`,
  );
  return [
    h("table", { class: "xai-table xai-tried" }, h("thead", {}, head), h("tbody", {}, ...rows), h("tfoot", {}, total)),
  ];
}
