/** A study at a glance: the verdicts, the table, and for the chosen cell its spread and its images. */

import { legend } from "../chart";
import type { Source } from "../connection";
import { h, rebuild, setText } from "../dom";
import { problemBox } from "../problem";
import type { StudyChoice, StudyView } from "../types";
import { verdictRow } from "../verdicts";
import { audit } from "./audit";
import { distributions, tradeOff } from "./charts";
import type { opener } from "./opener";
import { table } from "./table";

export function study(source: Source<StudyView>, below: ReturnType<typeof opener>): HTMLElement {
  const choose = (changes: Partial<StudyChoice>) => source.send("select", { changes });
  let opening: string | null = null;
  const open = (image: string) => {
    opening = image;
    source.send("open", { image });
  };
  const [verdicts, images] = [verdictRow(), audit(source, choose, open)];
  const [means, status] = [h("div", { class: "xai-scrolls" }), h("p", { class: "xai-detail" })];
  const [charts, opened] = [h("div"), h("p", { role: "status" })];
  const problem = problemBox(source);
  const root = h("div", { class: "xai-study", role: "group", "aria-label": "Study" });
  root.append(verdicts.element, means, status, charts, images.element, opened, problem.element);
  source.onChange(() => {
    const { view, pending, waiting } = source;
    root.dataset.state = pending ? "working" : "done";
    verdicts.show(view.questions, view, () => false, false);
    setText(status, view.status);
    if (view.opened && view.holdsExplorer) void below.hold(view.opened);
    if (opening !== null && !pending) {
      opening = null;
      if (view.notice) requestAnimationFrame(() => problem.element.scrollIntoView({ block: "nearest" }));
      else if (view.opened) void below.reveal(view.opened);
    }
    const what = view.opened
      ? `Below: ${view.opened.image} on ${view.opened.model}, with the study's settings and this row's seed.`
      : "Click an image or a point to open it below.";
    setText(opened, opening !== null ? `Opening ${opening}…` : waiting ? "Waiting for the kernel…" : what);
    rebuild(means, [view.rows, view.choice], () => [table(view, choose)]);
    rebuild(charts, [view.choice.model, view.choice.sort], () => [
      h("div", { class: "xai-row xai-apart" }, h("b", {}, view.choice.model), legend(view.methods)),
      h("div", { class: "xai-charts" }, distributions(view), view.points.length > 0 && tradeOff(view, open)),
    ]);
    images.show(opening);
    problem.show(root);
  });
  return root;
}
