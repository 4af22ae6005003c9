/** "Find a better method": its button under the input, and its answer under the scores. */

import type { Source } from "../connection";
import { button, h, setText } from "../dom";
import type { ExplorerView } from "../types";
import { adviceOn, findingOf } from "./states";

export function finder(source: Source<ExplorerView>) {
  const toggle = button("", () => source.send(findingOf(source)?.running ? "stop_finding" : "find"), {
    class: "xai-button xai-find",
    title: "Races the cheap methods and those on screen in the removal test, and adds the winner as a card",
    hidden: !source.live,
  });
  const answer = h("p", { class: "xai-found", role: "status" });
  return {
    toggle,
    answer,
    /** Returns what to say in place of the result's advice, if anything. */
    show(): ReturnType<typeof adviceOn> {
      const finding = findingOf(source);
      setText(toggle, finding?.running ? "Stop the search" : "Find a better method");
      setText(answer, finding && !finding.running ? finding.text : "");
      toggle.disabled = source.view.state === "error" && !finding?.running;
      const advice = adviceOn(source);
      toggle.classList.toggle("xai-urged", advice.pointsToFinder);
      return advice;
    },
  };
}
