/** The verdicts side by side, each under its question, and the sentence for when they disagree. */

import { h, rebuild, setText } from "./dom";
import type { Question, ResultView, Verdict } from "./types";

/** While a live verdict is pending, the one before it stays, dimmed. */
export function verdictLook(verdict: Verdict | undefined, before: string, outdated: boolean, live: boolean) {
  if (verdict && (verdict.state !== "pending" || !live)) return { text: verdict.text, dimmed: outdated };
  return live ? { text: before || "Computing…", dimmed: true } : { text: "No verdict yet.", dimmed: false };
}

function verdictBox({ name, question, symbol }: Question) {
  const text = h("div", { class: "xai-verdict", role: "status" });
  const mark = h("span", { class: "xai-badge", "aria-hidden": "true" }, symbol);
  return { text, element: h("div", { "data-verdict": name }, h("b", {}, mark, " ", question), text) };
}

export function verdictRow() {
  const [row, disagreement] = [h("div", { class: "xai-verdicts" }), h("p", { class: "xai-disagreement" })];
  const boxes = new Map<string, ReturnType<typeof verdictBox>>();
  return {
    element: h("div", {}, row, disagreement),
    show(
      asking: Question[],
      answers: Pick<ResultView, "verdicts" | "disagreement"> | undefined,
      isOutdated: (metric: Question) => boolean,
      live: boolean,
    ) {
      let settled = true;
      for (const metric of asking) {
        const box = boxes.get(metric.name) ?? verdictBox(metric);
        boxes.set(metric.name, box);
        const verdict = answers?.verdicts[metric.name];
        const { text, dimmed } = verdictLook(verdict, box.text.textContent ?? "", isOutdated(metric), live);
        setText(box.text, text);
        box.text.classList.toggle("xai-stale", dimmed);
        box.element.dataset.outcome = verdict?.state ?? "pending";
        settled &&= !dimmed;
      }
      rebuild(row, asking, () => asking.map(({ name }) => boxes.get(name)?.element));
      disagreement.hidden = asking.length < 2;
      disagreement.classList.toggle("xai-stale", !settled);
      if (settled) setText(disagreement, answers?.disagreement ?? "");
    },
  };
}
