/** Lays the cards out in even rows, each led by the metrics' labels. */

import { h } from "../dom";
import { inputCard } from "./inputCard";
import { methodCard } from "./methodCard";
import { scoreLabels } from "./scores";
import type { Stage } from "./stage";

const NARROWEST_CARD = 128;

export function board(stage: Stage, root: HTMLElement, signal: AbortSignal) {
  const input = inputCard(stage, root);
  const element = h("div", { class: "xai-board" });
  const cards = new Map<string, ReturnType<typeof methodCard>>();
  let arranged = "";

  const arrange = () => {
    const names = stage.source.view.settings.methods;
    const room = Math.max(1, Math.floor((element.clientWidth || 900) / NARROWEST_CARD) - 1);
    const perRow = Math.ceil(names.length / Math.ceil(names.length / Math.min(room, 5)));
    if (arranged === JSON.stringify([perRow, names])) return;
    arranged = JSON.stringify([perRow, names]);
    for (const name of cards.keys()) if (!names.includes(name)) cards.delete(name);
    element.style.setProperty("--columns", String(perRow + 1));
    element.replaceChildren(input.element);
    names.forEach((name, place) => {
      const card = cards.get(name) ?? methodCard(stage, name);
      cards.set(name, card);
      if (place && place % perRow === 0) element.append(h("div", { class: "xai-card xai-lead" }, scoreLabels()));
      element.append(card.element);
    });
  };
  const observer = new ResizeObserver(() => requestAnimationFrame(arrange));
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());

  return {
    element,
    show(stale: boolean) {
      arrange();
      const [width, height] = stage.source.view.result?.size ?? [1, 1];
      root.style.setProperty("--aspect", String(width / height));
      input.show();
      for (const card of cards.values()) card.show(stale);
    },
  };
}
