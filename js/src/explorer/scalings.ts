/** Asks how the model's inputs are scaled, where only the user can know. */

import type { Source } from "../connection";
import { button, h, rebuild } from "../dom";
import type { ExplorerView } from "../types";

const QUESTION = "How were this model's inputs scaled in training?";
const HELP =
  "The model does not say, and a wrong choice gives wrong maps. Each choice shows the top class that it gives for this " +
  "input. If none is yours, pass your evaluation transform as preprocess.";

export function scalingQuestion(source: Source<ExplorerView>) {
  const element = h("div", { class: "xai-scalings", role: "group", "aria-label": QUESTION, hidden: true });
  return {
    element,
    /** Gives whether the question is open. */
    show(): boolean {
      const options = source.view.scalings ?? [];
      element.hidden = !options.length;
      rebuild(element, options, () => {
        const choices = options.map(({ name, title, outcome }) => {
          const choice = button(h("span", {}, title), () => source.send("preprocess", { name }), { "data-key": name });
          choice.append(h("strong", {}, outcome), h("code", {}, `preprocess="${name}"`));
          return choice;
        });
        return options.length ? [h("strong", {}, QUESTION), h("p", {}, HELP), h("div", {}, ...choices)] : [];
      });
      return !element.hidden;
    },
  };
}
