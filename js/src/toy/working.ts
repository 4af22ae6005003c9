/** The two formulas with the actual numbers, and the perturbations tried so far. */

import { h, share, short } from "../dom";
import type { ToyView } from "../types";
import { fixed, grid } from "./grids";

const precise = (value: number | null) =>
  value === null ? "undefined" : Math.abs(value) < 1e-12 ? "0" : short(value, 3);
const operand = (value: number) => (value < -5e-4 ? `(${fixed(value, 3)})` : fixed(value, 3));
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

export function working(view: ToyView): HTMLElement[] {
  const { grids } = view;
  const [before = 0, after = 0] = view.logits.map((logits) => logits[0] ?? 0);
  const unscaled = grids.scored.some((value, index) => Math.abs(value - (grids.attribution[index] ?? 0)) > 1e-6);
  const terms = grids.noise.flatMap((value, index) =>
    value ? [`${fixed(value)} × ${operand(grids.scored[index] ?? 0)}`] : [],
  );
  const limit = Math.max(...grids.products.map(Math.abs));
  return [
    step(
      "1. Predicted drop, I·Φ",
      grid("I × Φ, cell by cell", grids.products, { limit, digits: 3 }),
      sum(terms.length ? `${terms.join(" + ")} = ` : "", h("b", {}, fixed(view.predicted, 3))),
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
      sum(`${fixed(before, 3)} − ${operand(after)} = `, h("b", {}, fixed(view.actual, 3))),
      h("p", { class: "xai-detail" }, `f is class ${view.classes[0]}'s logit.`),
    ),
    step(
      "3. Infidelity, their squared difference",
      sum(
        `(${fixed(view.predicted, 3)} − ${operand(view.actual)})² = `,
        h("b", { "data-metric": "infidelity" }, precise(view.infidelity)),
      ),
      h("b", { class: "xai-apart" }, "Sensitivity, the map's change"),
      sum("‖Φ(x − I) − Φ(x)‖ = ", h("b", {}, fixed(view.sensitivity_abs, 3))),
      sum(
        `relative to ‖Φ(x)‖: ${fixed(view.sensitivity_abs, 3)} / ${fixed(view.norm, 3)} = `,
        h("b", { "data-metric": "sensitivity" }, precise(view.sensitivity)),
      ),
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
          .map((value) => short(value))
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
