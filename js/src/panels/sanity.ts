/** How similar each map stays as the weights are randomised, and as the class is swapped. */

import { h, share } from "../dom";
import type { Named, SanityPanel } from "../types";

export function sanityPanel(panel: SanityPanel, methods: Named[]): HTMLElement[] {
  const rows = panel.rows ?? [];
  const stages = [...new Set(rows.map(({ stage }) => stage))];
  const cell = (method: string, stage: string) => {
    const value = rows.find((row) => row.method === method && row.stage === stage)?.similarity ?? null;
    if (value === null) return h("td", { class: "xai-detail" }, "blank map");
    const flagged = value >= (panel.threshold ?? 1);
    const text = `${value.toFixed(2).replace("-", "−")}${flagged ? " ⚑" : ""}`;
    return h(
      "td",
      { class: flagged ? "xai-meter xai-flagged" : "xai-meter", style: `--progress: ${share(Math.max(0, value))}` },
      text,
    );
  };
  const titles = ["Randomised", ...stages.map((stage) => panel.titles?.[stage] ?? stage)];
  const head = h("tr", {}, ...titles.map((title) => h("th", { scope: "col" }, title)));
  const body = methods.map(({ name, title }) =>
    h("tr", {}, h("th", { scope: "row" }, title), ...stages.map((stage) => cell(name, stage))),
  );
  const help = `Rank correlation with the original map, as layers are randomised from the top. A map that depends on the model should fall; ⚑ marks ${panel.threshold} or more.`;
  return [
    h("table", { class: "xai-table xai-sanity" }, h("thead", {}, head), h("tbody", {}, ...body)),
    h("p", { class: "xai-detail" }, help),
  ];
}
