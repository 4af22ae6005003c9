/** The explorer's screen. */

import type { Source } from "../connection";
import { h, rebuild, setText, share } from "../dom";
import { panels } from "../panels/panels";
import type { ExplorerView } from "../types";
import { verdictRow } from "../verdicts";
import { board } from "./board";
import { displayControls, settingControls } from "./controls";
import { header } from "./header";
import { barKey } from "./scores";
import { Stage } from "./stage";
import { isOutdated } from "./states";

const MESSAGE_MS = 4000;

export function explorer(source: Source<ExplorerView>, signal: AbortSignal): HTMLElement {
  const stage = new Stage(source);
  const root = h("div", { class: "xai-explorer", role: "group", "aria-label": "Saliency metrics" });
  let message = "";
  const say = (text: string) => {
    message = text;
    render();
    setTimeout(() => message === text && text && say(""), MESSAGE_MS);
  };
  const verdicts = verdictRow();
  const problem = h("div", { class: "xai-problem", role: "alert" });
  const [status, key] = [h("span", { class: "xai-status" }), h("span", { class: "xai-key" })];
  const progress = h("div", { class: "xai-progress" });
  const display = displayControls(stage);
  const [top, settings, cards] = [header(stage, say), settingControls(stage), board(stage, root, signal)];
  const below = panels(stage, display.element);
  const footing = h("div", { class: "xai-footing" }, key, status);
  root.append(
    top.element,
    settings.element,
    verdicts.element,
    problem,
    cards.element,
    footing,
    progress,
    below.element,
  );

  function render() {
    const { view, pending, waiting } = source;
    const { result } = view;
    root.dataset.state = pending ? "working" : view.state;
    verdicts.show(view.questions, result, (metric) => isOutdated(metric, source), source.live);
    verdicts.element.hidden = view.state === "error";
    setText(problem, view.error ? `${view.error} (Change any setting to try again.)` : (view.notice ?? ""));
    const done = pending || view.changed?.length ? 0 : (view.progress ?? 0);
    const working = root.dataset.state === "working";
    setText(
      status,
      waiting ? "Waiting for the kernel…" : message || (working ? `Computing… ${Math.floor(100 * done)}%` : ""),
    );
    progress.style.setProperty("--progress", share(working ? done : 0));
    const marks = Object.values(result?.bars ?? {}).flatMap((bar) => bar.marks);
    if (marks.length || !working) rebuild(key, [marks, result?.outline], () => barKey(marks, Boolean(result?.outline)));
    for (const part of [top, settings, cards, display, below]) part.show();
  }
  stage.onChange = render;
  source.onChange(render);
  return root;
}
