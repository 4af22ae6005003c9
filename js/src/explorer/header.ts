/** The top classes, where the model runs, further methods, and the export menu. */

import { button, h, rebuild, setText } from "../dom";
import { dropdown } from "../fields";
import { classPicker } from "./classPicker";
import { exportMenu } from "./exportMenu";
import type { Stage } from "./stage";
import { methodsOf } from "./states";

export function header(stage: Stage, say: (text: string) => void) {
  const { source } = stage;
  const classes = h("div", { class: "xai-classes", role: "group", "aria-label": "Class to explain" });
  const facts = h("span", { class: "xai-facts" });
  const adder = dropdown("Add a method", (name) => name && source.set({ methods: [...methodsOf(source), name] }));
  const element = h(
    "div",
    { class: "xai-header" },
    h("div", { class: "xai-row" }, classes, source.live && classPicker(source)),
    h("div", { class: "xai-row" }, facts, source.live && adder.element, source.live && exportMenu(stage, say)),
  );
  return {
    element,
    show() {
      const { result, offered = [] } = source.view;
      rebuild(classes, [result?.classes, result?.target], () =>
        (result?.classes ?? []).map(({ index, label, share }) => {
          const chip = button(h("span", {}, label), () => source.set({ target: index }), {
            class: "xai-chip",
            title: `${label} (class ${index})`,
            disabled: !source.live,
            "data-key": index,
            "aria-pressed": String(index === result?.target),
          });
          chip.append(" ", h("b", {}, share));
          return chip;
        }),
      );
      const parts = result ? [result.device, result.size.join("×"), !source.live && result.layer] : [];
      setText(facts, parts.filter(Boolean).join(" · "));
      facts.title = result?.model ?? "";
      const more = offered.filter(({ name }) => !methodsOf(source).includes(name));
      adder.show([{ name: "", title: "Add a method…" }, ...more], "");
    },
  };
}
