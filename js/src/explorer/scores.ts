/** A row under each map for each of the metrics' columns, the rows' labels, and the key to their bars. */

import type { Source } from "../connection";
import { h, rebuild, setAttributes, setText, share, uniqueId } from "../dom";
import type { Bar, Cell, Column, ExplorerView, Mark, MethodView, ResultView } from "../types";
import { isHalted, isOutdated, stateOf, stretchOn } from "./states";

type KeyEntry = { shape: string; text: string };

const SHORTEST_WHISKER = 0.004;

const rowClass = (column: Column) => (column.hasBar ? "xai-score xai-with-bar" : "xai-score");

/** A word that explains itself on hover and on focus. */
function term(text: string, help: string): [HTMLElement, HTMLElement] {
  const id = uniqueId();
  const word = h("button", { type: "button", class: "xai-term", "aria-describedby": id, "data-local": true }, text);
  word.addEventListener("keydown", (event) => event.key === "Escape" && word.blur());
  return [word, h("span", { id, role: "tooltip", class: "xai-tip" }, help)];
}

export function scoreLabels(columns: Column[]): HTMLElement[] {
  return columns.map((column) => {
    const label = column.label.replace(/ (?=\S$)/, "\u00a0"); // an arrow never stands on a line of its own
    return h("div", { class: rowClass(column) }, ...term(label, column.help));
  });
}

export function barKey(marks: Mark[], edges: KeyEntry[]): HTMLElement[] {
  const ofBars = marks.length ? [{ shape: "whisker", text: "95% interval" }, ...marks] : [];
  return [...ofBars, ...edges].map(({ shape, text }) => h("span", {}, h("i", { class: `xai-${shape}` }), text));
}

/** What the outlines on the tiles stand for. */
export function edgeKey(result: ResultView | undefined, canPick: boolean): KeyEntry[] {
  const how = canPick ? `; click ${result?.signal ? "a trace" : "the input"} for another` : "";
  const text = `explained ${result?.task === "detector" ? "box" : "region"}${how}`;
  return [
    ...(result?.outline ? [{ shape: "mask", text: "mask" }] : []),
    ...(result?.region ? [{ shape: "region", text }] : []),
  ];
}

function barParts(bar: Bar, { value, interval }: Cell): HTMLElement[] {
  if (value === null) return [];
  const part = (shape: string, from: number, to: number, title?: string) => {
    const [left, width] = stretchOn(bar, from, to);
    const style = `left: ${share(left)};${from === to ? "" : ` width: ${share(width)}`}`;
    return h("i", { class: `xai-${shape}`, style, title });
  };
  const [bands, points] = [true, false].map((wide) => bar.marks.filter(({ shape }) => (shape === "band") === wide));
  return [
    ...(bands ?? []).map((mark) => part(mark.shape, 0, mark.value, mark.text)),
    ...(bar.low < 0 ? [part("zero", 0, 0)] : []),
    part(value < 0 ? "fill xai-negative" : "fill", 0, value),
    ...(interval && stretchOn(bar, ...interval)[1] > SHORTEST_WHISKER ? [part("whisker", ...interval)] : []),
    ...(points ?? []).map((mark) => part(mark.shape, mark.value, mark.value, mark.text)),
  ];
}

function scoreRow(column: Column) {
  const value = h("span", { class: "xai-value" }, "–");
  const [detail, bar] = [h("span", { class: "xai-detail" }), h("div", { class: "xai-bar" })];
  const [why, tip] = term("", "");
  const name = h("span", { class: "xai-unseen" }, `${column.label} `);
  const attributes = { class: rowClass(column), "data-metric": column.key };
  const element = h("div", attributes, name, value, detail, why, tip, column.hasBar && bar);
  why.classList.add("xai-reason");
  return {
    element,
    show(cell: Cell | undefined, scale: Bar | undefined, finished: boolean, outdated: boolean, halted: boolean) {
      const state = stateOf(cell, finished);
      const coming = cell && (state === "awaited" || state === "partial");
      element.dataset.cell = state;
      element.classList.toggle("xai-stale", outdated || (state === "awaited" && !halted));
      element.style.setProperty("--progress", share(coming && !outdated && !halted ? cell.done / cell.wanted : 0));
      why.hidden = state !== "failed";
      detail.hidden = value.hidden = !why.hidden;
      if (!cell) return;
      for (const place of [why, tip]) setText(place, cell.reason ?? "");
      const draws = halted ? `${cell.done} of ${cell.wanted} draws` : `${cell.done}/${cell.wanted}`;
      setText(detail, coming ? draws : cell.detail);
      detail.title = detail.textContent ?? ""; // a narrow card cuts it short
      if (state === "awaited" && !halted) return; // the earlier number stays, dimmed
      setText(value, cell.text);
      setAttributes(element, { "data-value": cell.value });
      rebuild(bar, [scale, cell.value, cell.interval], () => (scale ? barParts(scale, cell) : []));
    },
  };
}

export function scores(source: Source<ExplorerView>) {
  const element = h("div", { class: "xai-scores" });
  const rows = new Map<string, ReturnType<typeof scoreRow>>();
  return {
    element,
    show(method: MethodView | undefined) {
      const { columns, result } = source.view;
      for (const column of columns) if (!rows.has(column.key)) rows.set(column.key, scoreRow(column));
      rebuild(element, columns, () => columns.map(({ key }) => rows.get(key)?.element));
      for (const column of columns) {
        const { key } = column;
        rows
          .get(key)
          ?.show(
            method?.cells[key],
            result?.bars[key],
            Boolean(result?.finished),
            isOutdated(column, source),
            isHalted(source),
          );
      }
    },
  };
}
