/** Lays the cards out in even rows, each led by the scores' labels. */

import { h } from "../dom";
import { clamp } from "../numbers";
import { MOST_COLUMNS } from "../signals";
import { inputCard } from "./inputCard";
import { methodCard } from "./methodCard";
import { scoreLabels } from "./scores";
import type { Stage } from "./stage";
import type { Uploader } from "./upload";

const NARROWEST_CARD = 140;
const MOST_IN_A_ROW = 5;
const ROWS_ABOVE_SCORES = 2; // the title, and the map

/** How many methods go beside the input, so that the rows come out even. */
export function cardsPerRow(count: number, width: number): number {
  const room = Math.max(1, Math.floor(width / NARROWEST_CARD) - 1);
  return Math.ceil(count / Math.ceil(count / Math.min(room, MOST_IN_A_ROW)));
}

export function board(
  stage: Stage,
  root: HTMLElement,
  uploader: Uploader,
  underInput: HTMLElement,
  signal: AbortSignal,
) {
  const input = inputCard(stage, root, uploader, underInput);
  const element = h("div", { class: "xai-board" });
  const cards = new Map<string, ReturnType<typeof methodCard>>();
  let arranged = "";

  const arrange = () => {
    const names = stage.source.view.settings.methods;
    const { columns, copies, result } = stage.source.view;
    const perRow = result?.signal ? names.length : cardsPerRow(names.length, element.clientWidth || 900);
    const wanted = JSON.stringify([perRow, names, columns]);
    if (arranged === wanted) return;
    arranged = wanted;
    const focused = element.querySelector<HTMLElement>(":focus");
    const before = [...cards];
    const focusedPlace = before.findIndex(([, card]) => card.element.contains(focused));
    cards.clear();
    names.forEach((name, place) => {
      const isRenamed = ([old]: [string, unknown], at: number) =>
        at === place && !names.includes(old) && name.includes("@") && old.startsWith(`${copies?.[name]?.stem}@`);
      const [, card] = before.find(([old]) => old === name) ?? before.find(isRenamed) ?? [];
      cards.set(name, card ?? methodCard(stage, name));
    });
    root.style.setProperty("--columns", String(perRow + 1));
    element.style.setProperty("--rows", String(ROWS_ABOVE_SCORES + columns.length));
    element.classList.toggle("xai-crowded", names.length > perRow);
    const labels = () => h("div", { class: "xai-scores" }, ...scoreLabels(columns));
    element.replaceChildren(input.element);
    const placed = [...cards.values()];
    placed.forEach((card, place) => {
      if (place && place % perRow === 0) element.append(h("div", { class: "xai-card xai-lead" }, labels()));
      element.append(card.element);
    });
    // Moving a card drops the focus. That of a removed card goes to the map before it.
    const heir = placed[Math.max(0, focusedPlace - 1)]?.element.querySelector<HTMLElement>(".xai-tile");
    if (focused) (focused.isConnected ? focused : focusedPlace >= 0 ? heir : null)?.focus({ preventScroll: true });
  };
  const observer = new ResizeObserver(() =>
    requestAnimationFrame(() => {
      const before = stage.columns;
      stage.columns = clamp(100 * Math.floor((element.clientWidth - 20) / 100), 200, MOST_COLUMNS);
      if (stage.columns === before) arrange();
      else stage.onChange();
    }),
  );
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());

  return {
    element,
    show() {
      arrange();
      const { volume, signal } = stage.source.view.result ?? {};
      root.classList.toggle("xai-volume", Boolean(volume));
      root.classList.toggle("xai-signal", Boolean(signal));
      root.style.setProperty("--aspect", String(stage.scene?.aspect ?? 1));
      root.style.setProperty("--channels", String(signal?.channels ?? 1));
      input.show();
      for (const [name, card] of cards) card.show(name);
    },
  };
}
