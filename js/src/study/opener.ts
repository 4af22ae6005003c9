/** The explorer of a study's image, which stands under the study's view. */

import type { Host } from "@anywidget/types";
import { h } from "../dom";
import { scrollTo } from "../host";
import type { Opened } from "../types";

const LOOK_MS = 100;
const MOST_LOOKS = 200;

export function opener(parent: HTMLElement, host: Host | undefined, signal: AbortSignal) {
  let held: { id: string; lifetime: AbortController } | undefined;
  signal.addEventListener("abort", () => held?.lifetime.abort());
  return {
    /** Draws it, where no box does. */
    async hold({ id }: Opened): Promise<void> {
      if (held?.id === id) return;
      held?.lifetime.abort();
      const lifetime = new AbortController();
      held = { id, lifetime };
      const widget = await host?.getWidget(`anywidget:${id}`);
      if (!widget || lifetime.signal.aborted) return;
      const el = parent.appendChild(h("div", { style: "margin-top: 8px" }));
      lifetime.signal.addEventListener("abort", () => el.remove());
      await widget.render({ el, signal: lifetime.signal });
    },
    /** Scrolls to it, as soon as it is on the page. */
    async reveal({ snapshot }: Opened): Promise<void> {
      for (let looks = 0; looks < MOST_LOOKS && !signal.aborted; looks++) {
        const view = (parent.getRootNode() as ParentNode).querySelector(`[data-snapshot="${snapshot}"]`);
        if (view?.clientHeight) return scrollTo(view);
        await new Promise((resolve) => setTimeout(resolve, LOOK_MS));
      }
    },
  };
}
