/** The bundle's entry: anywidget calls `render`, and an exported file starts itself. */

import type { AnyModel } from "@anywidget/types";
import { Connection, stored } from "./connection";
import { explorer } from "./explorer/explorer";
import { isBusy } from "./explorer/states";
import { adopt, hideSnapshot } from "./host";
import { study } from "./study/study";
import { toy } from "./toy/toy";
import type { ExplorerView, StudyView, ToyView } from "./types";
import "./styles/base.css";
import "./styles/fields.css";
import "./styles/controls.css";
import "./styles/explorer.css";
import "./styles/scores.css";
import "./styles/panels.css";
import "./styles/toy.css";
import "./styles/study.css";

function viewOf(model: AnyModel, signal: AbortSignal): HTMLElement {
  const kind = model.get("_kind");
  if (kind === "toy") return toy(new Connection<ToyView>(model, signal));
  if (kind === "study") return study(new Connection<StudyView>(model, signal));
  return explorer(new Connection<ExplorerView>(model, signal, isBusy), signal);
}

function render({ model, el }: { model: AnyModel; el: HTMLElement }): () => void {
  const lifetime = new AbortController();
  const root = viewOf(model, lifetime.signal);
  adopt(root, lifetime.signal);
  hideSnapshot(model.get("_view").snapshot, lifetime.signal);
  el.append(root);
  return () => lifetime.abort();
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
