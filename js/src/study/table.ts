/** A study's means: a row for each model and method, and a column for each score. */

import { button, h } from "../dom";
import type { StudyChoice, StudyColumn, StudyView } from "../types";

/** Choosing a column starts with its worst images, which are what an audit looks for. */
export function sortedBy(column: Pick<StudyColumn, "key" | "better">): Partial<StudyChoice> {
  return { sort: column.key, descending: column.better === "lower" };
}

export function table(view: StudyView, choose: (changes: Partial<StudyChoice>) => void): HTMLElement {
  const columns = view.columns.filter(({ key }) => view.rows[0]?.cells[key]);
  const cell = ({ model, method, cells }: StudyView["rows"][number], column: StudyColumn) => {
    const found = cells[column.key];
    if (!found) return h("td");
    const chosen = model === view.choice.model && method === view.choice.method && column.key === view.choice.sort;
    const mean = h("span", {}, h("b", {}, found.text), h("span", { class: "xai-badge" }, ` ${found.mark}`));
    const element = button(mean, () => choose({ model, method, ...sortedBy(column) }), {
      class: "xai-cell",
      "data-key": JSON.stringify([model, method, column.key]),
      "data-metric": column.key,
      "aria-pressed": String(chosen),
    });
    const count = h("span", {}, `n = ${found.images.toLocaleString("en")}`);
    element.append(h("span", { class: "xai-detail" }, h("span", {}, found.interval), " ", count));
    return h("td", {}, element);
  };
  const title = (method: string) => view.methods.find(({ name }) => name === method)?.title;
  const groups = view.models.map((model) => {
    const rows = view.rows
      .filter((row) => row.model === model)
      .map((row) => h("tr", {}, h("th", { scope: "row" }, title(row.method)), ...columns.map((one) => cell(row, one))));
    const heading = h("th", { scope: "rowgroup", colspan: columns.length + 1 }, model);
    const levels = columns.map(({ key }) => view.chance[model]?.[key]);
    const chance = h(
      "tr",
      { class: "xai-chance" },
      h("th", { scope: "row", title: "What a map that knows nothing of the model scores" }, "Chance"),
      ...levels.map((level) => h("td", {}, level)),
    );
    return h("tbody", {}, h("tr", {}, heading), ...rows, levels.some(Boolean) && chance);
  });
  const head = h(
    "tr",
    {},
    h("th", { scope: "col" }, "Mean over n images"),
    ...columns.map(({ label, help }) => h("th", { scope: "col", title: help }, label)),
  );
  return h("table", { class: "xai-table xai-means" }, h("thead", {}, head), ...groups);
}
