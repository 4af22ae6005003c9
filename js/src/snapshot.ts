/** The still picture beside a live view, which is what the saved notebook shows. */

import type { AnyModel } from "@anywidget/types";
import { h } from "./dom";
import type { Envelope } from "./types";

const LOOK_MS = 700;
const LOOKS_BEFORE_RENEWING = 2;
const LOOKS_BEFORE_SAYING = 5;

type Bundle = Record<string, string>;

/** The part of JupyterLab's notebook model that holds outputs. */
interface Outputs {
  length: number;
  get(index: number): { data: Record<string, unknown> };
  set(index: number, output: { output_type: "display_data"; data: Bundle; metadata: object }): void;
}
type Manager = { context?: { model?: { cells?: Iterable<{ outputs?: Outputs }> } } } | undefined;

function cellsOf(model: AnyModel) {
  try {
    return (model.widget_manager as Manager)?.context?.model?.cells;
  } catch {
    return undefined; // VS Code's stand-ins for JupyterLab's objects throw for what they lack
  }
}

function replaceIn(cells: Iterable<{ outputs?: Outputs }>, name: string, data: Bundle): void {
  for (const { outputs } of cells) {
    for (let index = 0; outputs && index < outputs.length; index++) {
      if (String(outputs.get(index).data["text/html"]).startsWith(`<div class="${name} `)) {
        outputs.set(index, { output_type: "display_data", data, metadata: {} });
      }
    }
  }
}

/**
 * Hides the picture, and watches that it stays current. A reloaded page no longer takes the kernel's updates of it.
 * Then the kernel or the view puts it in the notebook anew, or else the view says so in the returned element.
 */
export function keepSnapshot(
  model: AnyModel,
  line: { view: Envelope; gone: boolean; tell(type: string): void },
  isRedrawn: () => boolean,
  signal: AbortSignal,
) {
  const name = line.view.snapshot ?? "";
  const style = h("style", {}, `.${name}, .jp-OutputArea-child:has(.${name}) { display: none !important }`);
  const note = h(
    "p",
    { class: "xai-older", role: "note", hidden: true },
    "The saved notebook holds an older picture than this. To renew it, display this widget in a new cell.",
  );
  const receive = (message: { type?: string; content?: Bundle }) => {
    if (message.type === "snapshot" && message.content) replaceIn(cellsOf(model) ?? [], name, message.content);
  };
  let behind = 0;
  let askedFor: number | undefined;
  const timer = setInterval(() => {
    const { edition } = line.view;
    const isBehind = document.querySelector(`.${name}`) && !document.querySelector(`.${name}-${edition}`);
    behind = isBehind && isRedrawn() ? behind + 1 : 0;
    if (behind >= LOOKS_BEFORE_RENEWING && askedFor !== edition) line.tell("snapshot");
    askedFor = behind >= LOOKS_BEFORE_RENEWING ? edition : undefined;
    note.hidden = behind < LOOKS_BEFORE_SAYING || line.gone;
  }, LOOK_MS);
  document.head.append(style);
  model.on("msg:custom", receive);
  signal.addEventListener("abort", () => {
    clearInterval(timer);
    style.remove();
    model.off("msg:custom", receive);
  });
  return note;
}
