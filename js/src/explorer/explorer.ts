/** The explorer's screen. */

import type { Source } from "../connection";
import { button, h, rebuild, setText, share } from "../dom";
import { panels } from "../panels/panels";
import { problemBox } from "../problem";
import type { ExplorerView } from "../types";
import { verdictRow } from "../verdicts";
import { board } from "./board";
import { displayControls, settingControls } from "./controls";
import { finder } from "./finder";
import { header } from "./header";
import { scalingQuestion } from "./scalings";
import { barKey, edgeKey } from "./scores";
import { slicer } from "./slicer";
import { Stage } from "./stage";
import { isHalted, isOutdated, timeInWords } from "./states";
import { Uploader } from "./upload";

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
  const search = finder(source);
  const verdicts = verdictRow();
  const problem = problemBox(
    source,
    button("Retry", () => source.send("retry")),
  );
  const question = scalingQuestion(source);
  const [status, key] = [h("span", { class: "xai-status" }), h("span", { class: "xai-key" })];
  const progress = h("div", { class: "xai-progress" });
  const [display, slices] = [displayControls(stage), slicer(stage)];
  const uploader = new Uploader(source, render);
  const [top, settings, cards] = [
    header(stage, say),
    settingControls(stage),
    board(stage, root, uploader, search.toggle, signal),
  ];
  const below = panels(stage, display.element);
  const footing = h("div", { class: "xai-footing" }, key, status);
  root.append(
    top.element,
    settings.element,
    verdicts.element,
    problem.element,
    question.element,
    slices.element,
    cards.element,
    footing,
    progress,
    search.answer,
    below.element,
  );

  function render() {
    const { view, pending, waiting } = source;
    const { result } = view;
    root.dataset.state = pending || uploader.isBusy ? "working" : view.state;
    const { advice, headline } = search.show();
    const [answers, isLive] = [result && { ...result, advice: advice ?? null }, source.live && !isHalted(source)];
    verdicts.show(view.questions, answers, (metric) => isOutdated(metric, source), isLive, headline);
    verdicts.element.hidden = view.state === "error";
    const done = pending || view.changed?.length ? 0 : (view.progress ?? 0);
    const working = root.dataset.state === "working" && !source.gone;
    const percent = `${Math.floor(100 * done)}%`;
    const left = done && (view.secondsLeft ?? 0) > 1 ? `, ${timeInWords(view.secondsLeft ?? 0)} left` : "";
    const activity = working ? `Computing… ${percent}${left}` : view.state === "stopped" ? `Stopped at ${percent}` : "";
    setText(status, waiting ? "Waiting for the kernel…" : uploader.isBusy ? "Uploading…" : message || activity);
    progress.style.setProperty("--progress", share(activity ? done : 0));
    const marks = Object.values(result?.bars ?? {}).flatMap((bar) => bar.marks);
    const edges = edgeKey(result, stage.hasObjects);
    if (marks.length || !working) rebuild(key, [marks, edges], () => barKey(marks, edges));
    for (const part of [top, settings, slices, cards, display, below]) part.show();
    const asks = question.show();
    root.classList.toggle("xai-asking", asks);
    problem.show(root, asks ? null : view.error);
  }
  stage.onChange = render;
  stage.say = say;
  source.onChange(render);
  return root;
}
