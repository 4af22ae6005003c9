/** The metric rows under a map, and their labels. */

import { h, setAttributes, setText, share, uniqueId } from "../dom";
import { METRICS, type MethodView, type Metric, type ResultView } from "../types";

const LABELS: Record<Metric, [string, string]> = {
  explained: [
    "Explained ↑",
    "The share of the model's response to the perturbations that the map predicts, at its best scale; methods are ranked by this.",
  ],
  infidelity: [
    "Infidelity ↓",
    "The mean squared gap between the predicted and the actual drop of the logit; it mostly reflects a map's scale, so do not rank by it.",
  ],
  sensitivity: [
    "Max-sensitivity ↓",
    "The largest relative change of the map when each input value moves by up to the radius; it can only grow with more draws.",
  ],
};

export function scoreLabels(): HTMLElement {
  const rows = METRICS.map((metric) => {
    const id = uniqueId();
    const [label, help] = LABELS[metric];
    const term = h("button", { type: "button", class: "xai-term", "aria-describedby": id }, label);
    term.addEventListener("keydown", (event) => event.key === "Escape" && term.blur());
    return h(
      "div",
      { class: `xai-score xai-${metric}` },
      term,
      h("span", { id, role: "tooltip", class: "xai-tip" }, help),
    );
  });
  return h("div", { class: "xai-scores" }, ...rows);
}

function span(element: HTMLElement, from: number, to: number | null): void {
  element.hidden = to === null;
  element.style.left = share(from);
  element.style.width = share((to ?? from) - from);
}

export function scores() {
  const [band, fill, whisker, ceiling] = [
    h("i", { class: "xai-band" }),
    h("i", { class: "xai-fill" }),
    h("i", { class: "xai-whisker", hidden: true }),
    h("i", { class: "xai-ceiling", hidden: true }),
  ];
  const bar = h("div", { class: "xai-bar" }, band, fill, whisker, ceiling);
  const rows = METRICS.map((metric) => {
    const value = h("span", { class: "xai-value" }, "–");
    const detail = h("span", { class: "xai-detail" });
    const name = h("span", { class: "xai-unseen" }, `${metric} `);
    const row = h(
      "div",
      { class: `xai-score xai-${metric}`, "data-metric": metric },
      name,
      value,
      detail,
      metric === "explained" && bar,
    );
    return { metric, row, value, detail };
  });
  return {
    element: h("div", { class: "xai-scores" }, ...rows.map(({ row }) => row)),
    show(method: MethodView | undefined, result: ResultView | undefined, stale: boolean) {
      for (const { metric, row, value, detail } of rows) {
        const cell = method?.[metric];
        const coming = !cell || (!result?.finished && !method.unavailable && cell.done < cell.wanted);
        const keepOld = !cell || (coming && cell.done === 0);
        row.classList.toggle("xai-stale", stale || keepOld);
        row.style.setProperty("--progress", share(cell && coming && !stale ? cell.done / cell.wanted : 0));
        if (cell) setText(detail, coming ? `${cell.done}/${cell.wanted}` : cell.detail);
        if (keepOld) continue;
        setText(value, cell.text);
        setAttributes(row, { "data-value": cell.value });
        if (metric === "explained" && result) {
          const interval = method.interval && method.interval[1] > 0.002 ? method.interval : null;
          span(band, 0, cell.value === null ? null : result.controls);
          span(fill, 0, cell.value);
          span(whisker, interval?.[0] ?? 0, interval?.[1] ?? null);
          span(ceiling, result.ceiling ?? 0, cell.value === null ? null : result.ceiling);
        }
      }
    },
  };
}
