/** The box that says what has gone wrong, and what becomes of a view whose kernel is gone. */

import type { Source } from "./connection";
import { h, rebuild } from "./dom";
import type { Envelope } from "./types";

const GONE = "The kernel is gone, and this is the last that it sent. Run the cell again to go on.";

export function problemBox(source: Source<Envelope>, remedy?: HTMLElement) {
  const element = h("div", { class: "xai-problem", role: "alert" });
  return {
    element,
    /** Call it last: without a kernel it disables each control in `root` that is not marked data-local. */
    show(root: HTMLElement, error?: string | null) {
      const { gone, view } = source;
      const texts = [gone && GONE, error, !gone && view.notice].flatMap((text) => (text ? [text] : []));
      rebuild(element, texts, () => [...texts.map((text) => h("p", {}, text)), Boolean(error) && !gone && remedy]);
      if (!gone) return;
      root.dataset.state = "gone";
      for (const control of root.querySelectorAll<HTMLInputElement>("button, input, select")) {
        control.disabled ||= !control.closest("[data-local]");
      }
    },
  };
}
