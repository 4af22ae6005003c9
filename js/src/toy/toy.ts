/** The 3×3 explorer's screen. Every number comes from the kernel. */

import type { Source } from "../connection";
import { button, h, rebuild, setText } from "../dom";
import { dropdown } from "../fields";
import { problemBox } from "../problem";
import type { ToyView } from "../types";
import { grid, noiseGrid } from "./grids";
import { tried, working } from "./working";

export function toy(source: Source<ToyView>): HTMLElement {
  const method = dropdown("Method", (method) => source.set({ method }));
  const noise = noiseGrid((index, value) => source.send("cell", { index, value }));
  const presets = source.view.presets.map((title, index) =>
    button(title, () => source.send("preset", { index }), { class: "xai-chip" }),
  );
  const actions = [
    button("Gaussian noise", () => source.send("draw", { perturbation: "gaussian" })),
    button("Square removal", () => source.send("draw", { perturbation: "square" })),
    button("Reset", () => source.send("reset")),
  ];
  const [left, right] = [h("div", { class: "xai-contents" }), h("div", { class: "xai-contents" })];
  const [steps, history] = [h("div", { class: "xai-steps" }), h("div")];
  const sentence = h("div", { class: "xai-verdict", role: "status" });
  const problem = problemBox(source);
  const root = h(
    "div",
    { class: "xai-toy", role: "group", "aria-label": "The two metrics on a 3×3 image" },
    h(
      "div",
      { class: "xai-header" },
      h("div", { class: "xai-row" }, ...presets),
      h("div", { class: "xai-row" }, method.element, ...actions),
    ),
    sentence,
    problem.element,
    h("div", { class: "xai-grids" }, left, noise.element, right),
    steps,
    history,
  );
  source.onChange(() => {
    const { view, pending, waiting } = source;
    root.dataset.state = pending ? "working" : "done";
    const hint = "Type in a noise cell, use its arrow keys, or drag it up or down. Outlined cells have changed.";
    if (waiting) setText(sentence, "Waiting for the kernel…");
    if (pending) return;
    setText(sentence, view.sentence || hint);
    method.show(view.offered, view.method);
    const { input, attribution, perturbed, moved } = view.grids;
    const limit = Math.max(...attribution.map(Math.abs), ...moved.map(Math.abs));
    noise.show(view.grids.noise);
    rebuild(left, view.grids, () => [grid("Input x", input), grid("Attribution Φ(x)", attribution, { limit })]);
    rebuild(right, view.grids, () => [
      grid("Perturbed x − I", perturbed, { before: input }),
      grid("Attribution Φ(x − I)", moved, { limit, before: attribution }),
    ]);
    rebuild(steps, view.grids, () => working(view));
    rebuild(history, view.tried, () => tried(view));
    problem.show(root);
  });
  return root;
}
