/** The advice, and under it the verdicts side by side, each after its question. */

import { h, rebuild, setText } from "./dom";
import type { Question, ResultView, Verdict } from "./types";

/** While a live verdict is pending, the one before it stays, dimmed. */
export function verdictLook(verdict: Verdict | undefined, before: string, outdated: boolean, live: boolean) {
  if (verdict && (verdict.state !== "pending" || !live)) return { text: verdict.text, dimmed: outdated };
  return live ? { text: before || "Computing…", dimmed: true } : { text: "No verdict yet.", dimmed: false };
}

function verdictBox({ name, symbol }: Question) {
  const [question, text] = [h("span"), h("div", { class: "xai-verdict", role: "status" })];
  const mark = h("span", { class: "xai-badge", "aria-hidden": "true" }, symbol);
  return { question, text, element: h("div", { "data-verdict": name }, h("b", {}, mark, " ", question), text) };
}

export function verdictRow() {
  const advice = h("p", { class: "xai-advice", role: "status" });
  const row = h("div", { class: "xai-verdicts" });
  const boxes = new Map<string, ReturnType<typeof verdictBox>>();
  let latest = "";
  return {
    element: h("div", {}, advice, row),
    show(
      asking: Question[],
      answers: Pick<ResultView, "verdicts" | "advice"> | undefined,
      isOutdated: (metric: Question) => boolean,
      live: boolean,
      headline?: string | null,
    ) {
      let settled = true;
      for (const metric of asking) {
        const box = boxes.get(metric.name) ?? verdictBox(metric);
        boxes.set(metric.name, box);
        const verdict = answers?.verdicts[metric.name];
        const { text, dimmed } = verdictLook(verdict, box.text.textContent ?? "", isOutdated(metric), live);
        setText(box.question, metric.question);
        setText(box.text, text);
        box.text.classList.toggle("xai-stale", dimmed);
        box.element.dataset.outcome = verdict?.state ?? "pending";
        settled &&= !dimmed;
      }
      rebuild(row, asking, () => asking.map(({ name }) => boxes.get(name)?.element));
      // It rests on every verdict, so it waits for the last.
      latest = settled ? (answers?.advice ?? "") : latest || "Working out which map to use…";
      advice.hidden = !asking.length && !headline;
      advice.classList.toggle("xai-stale", !settled && !headline);
      setText(advice, headline ?? latest);
    },
  };
}
