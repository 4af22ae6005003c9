/** A study at a glance: the verdicts, the table, and for the chosen cell its spread and its images. */

import { legend } from "../chart";
import type { Source } from "../connection";
import { h, rebuild, setText } from "../dom";
import type { StudyChoice, StudyView } from "../types";
import { verdictRow } from "../verdicts";
import { audit } from "./audit";
import { distributions, tradeOff } from "./charts";
import { table } from "./table";

export function study(source: Source<StudyView>): HTMLElement {
  const choose = (changes: Partial<StudyChoice>) => source.send("select", { changes });
  const open = (image: string) => source.send("open", { image });
  const [verdicts, images] = [verdictRow(), audit(source, choose, open)];
  const [means, status] = [h("div", { class: "xai-scrolls" }), h("p", { class: "xai-detail" })];
  const [charts, opened] = [h("div"), h("p", { role: "status" })];
  const problem = h("div", { class: "xai-problem", role: "alert" });
  const root = h("div", { class: "xai-study", role: "group", "aria-label": "Study" });
  root.append(verdicts.element, means, status, charts, images.element, opened, problem);
  source.onChange(() => {
    const { view, pending, waiting } = source;
    root.dataset.state = pending ? "working" : "done";
    verdicts.show(view.questions, view, () => false, false);
    setText(status, view.status);
    setText(opened, waiting ? "Waiting for the kernel…" : view.opened);
    setText(problem, view.notice ?? "");
    rebuild(means, [view.rows, view.choice], () => [table(view, choose)]);
    rebuild(charts, [view.choice.model, view.choice.sort], () => [
      h("div", { class: "xai-row xai-apart" }, h("b", {}, view.choice.model), legend(view.methods)),
      h("div", { class: "xai-charts" }, distributions(view), view.points.length > 0 && tradeOff(view, open)),
    ]);
    images.show();
  });
  return root;
}
