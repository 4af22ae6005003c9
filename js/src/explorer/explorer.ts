/** The explorer's screen. */

import type { Source } from "../connection";
import { h, rebuild, setText, share } from "../dom";
import { panels } from "../panels/panels";
import type { ExplorerView, ResultView } from "../types";
import { board } from "./board";
import { displayControls, settingControls } from "./controls";
import { header } from "./header";
import { Stage } from "./stage";

const MESSAGE_MS = 4000;

export function isBusy(view: ExplorerView): boolean {
  const panelIsDue = (name: string) => {
    const panel = view.panels?.[name as keyof typeof view.panels];
    return !panel?.done || panel.stale;
  };
  return view.state === "working" || (view.state === "done" && (view.open ?? []).some(panelIsDue));
}

function barKey(result: ResultView | undefined): HTMLElement[] {
  const entry = (mark: string, text: string) => h("span", {}, h("i", { class: mark }), text);
  if (!result || result.controls === null) return [];
  const entries = [entry("xai-whisker", "95% interval"), entry("xai-band", `controls ${result.key.controls}`)];
  return result.ceiling === null
    ? entries
    : [...entries, entry("xai-ceiling", `best possible map ${result.key.ceiling}`)];
}

export function explorer(source: Source<ExplorerView>, signal: AbortSignal): HTMLElement {
  const stage = new Stage(source);
  const root = h("div", { class: "xai-explorer", role: "group", "aria-label": "Saliency metrics" });
  let message = "";
  const say = (text: string) => {
    message = text;
    render();
    setTimeout(() => message === text && text && say(""), MESSAGE_MS);
  };
  const verdict = h("div", { class: "xai-verdict", role: "status" });
  const problem = h("div", { class: "xai-problem", role: "alert" });
  const [status, key] = [h("span", { class: "xai-status" }), h("span", { class: "xai-key" })];
  const progress = h("div", { class: "xai-progress" });
  const cards = board(stage, root, signal);
  const parts = [header(stage, say), settingControls(stage), displayControls(stage), panels(stage)] as const;
  root.append(
    parts[0].element,
    verdict,
    problem,
    cards.element,
    h("div", { class: "xai-footing" }, key, status),
    progress,
  );
  root.append(...parts.slice(1).map((part) => part.element));

  function render() {
    const { view, pending, waiting } = source;
    const { result } = view;
    const stale = pending || Boolean(view.stale);
    root.dataset.state = pending ? "working" : view.state;
    const undecided = !result || (!result.finished && result.verdict.text.startsWith("No verdict yet"));
    if (!undecided || !source.live) setText(verdict, result?.verdict.text ?? "");
    else if (!verdict.textContent) setText(verdict, "Computing the maps and their scores…");
    verdict.classList.toggle("xai-stale", stale || undecided);
    verdict.hidden = view.state === "error";
    setText(problem, view.error ? `${view.error} (Change any setting to try again.)` : (view.notice ?? ""));
    const done = stale ? 0 : (view.progress ?? 0);
    const working = root.dataset.state === "working";
    setText(
      status,
      waiting ? "Waiting for the kernel…" : message || (working ? `Computing… ${Math.floor(100 * done)}%` : ""),
    );
    progress.style.setProperty("--progress", share(working ? done : 0));
    if (!undecided) rebuild(key, [result.key], () => barKey(result));
    cards.show(stale);
    for (const part of parts) part.show();
  }
  stage.onChange = render;
  source.onChange(render);
  return root;
}
