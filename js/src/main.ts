/** The bundle's entry: anywidget calls `render`, and an exported file starts itself. */

import type { AnyModel, Host } from "@anywidget/types";
import { Connection, stored } from "./connection";
import { explorer } from "./explorer/explorer";
import { isBusy } from "./explorer/states";
import { adopt, endWhenCleared, watchRedrawing } from "./host";
import { vitalsOf } from "./kernel";
import { keepSnapshot } from "./snapshot";
import { opener } from "./study/opener";
import { study } from "./study/study";
import { toy } from "./toy/toy";
import type { ExplorerView, StudyView, ToyView } from "./types";
import "./styles/base.css";
import "./styles/fields.css";
import "./styles/controls.css";
import "./styles/explorer.css";
import "./styles/scores.css";
import "./styles/panels.css";
import "./styles/shapes.css";
import "./styles/toy.css";
import "./styles/study.css";

type Arguments = { model: AnyModel; el: HTMLElement; host?: Host };

function viewOf(
  { model, el, host }: Arguments,
  signal: AbortSignal,
): [HTMLElement, Parameters<typeof keepSnapshot>[1]] {
  const [kind, vitals] = [model.get("_kind"), vitalsOf(model, el, signal)];
  if (kind === "toy") {
    const line = new Connection<ToyView>(model, signal, vitals);
    return [toy(line), line];
  }
  if (kind === "study") {
    const line = new Connection<StudyView>(model, signal, vitals);
    return [study(line, opener(el, host, signal)), line];
  }
  const line = new Connection<ExplorerView>(model, signal, vitals, isBusy);
  return [explorer(line, signal), line];
}

function mount(given: Arguments, lifetime: AbortController): void {
  const [root, line] = viewOf(given, lifetime.signal);
  adopt(root, lifetime.signal);
  endWhenCleared(root, lifetime);
  root.dataset.snapshot = line.view.snapshot;
  root.append(keepSnapshot(given.model, line, watchRedrawing(root, lifetime.signal), lifetime.signal));
  given.el.append(root);
}

function render(given: Arguments): () => void {
  const [{ model }, lifetime] = [given, new AbortController()];
  let isMounted = false;
  // A slow host may ask for the view before it has applied the first state.
  const mountOnceReady = () => {
    if (isMounted || lifetime.signal.aborted || !model.get("_view")?.revision) return;
    isMounted = true;
    mount(given, lifetime);
  };
  model.on("change:_view", mountOnceReady);
  mountOnceReady();
  return () => {
    model.off("change:_view", mountOnceReady);
    lifetime.abort();
  };
}

const report = document.querySelector("script#xai-report-data")?.textContent;
if (report) {
  const { view, blobs } = JSON.parse(report);
  const { signal } = new AbortController();
  const root = explorer(stored<ExplorerView>(view, blobs), signal);
  adopt(root, signal, true);
  document.getElementById("xai-report")?.append(root);
}

export default { render };
