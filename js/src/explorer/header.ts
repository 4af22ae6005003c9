/** The top classes, where the model runs, Grad-CAM's layer, and the export menu. */

import { button, h, rebuild, setText } from "../dom";
import { dropdown } from "../fields";
import { classPicker } from "./classPicker";
import { exportMenu } from "./exportMenu";
import type { Stage } from "./stage";

export function header(stage: Stage, say: (text: string) => void) {
  const { source } = stage;
  const classes = h("div", { class: "xai-classes", role: "group", "aria-label": "Class to explain" });
  const facts = h("span", { class: "xai-facts" });
  const layer = dropdown("Grad-CAM layer", (name) => source.set({ layer: name }));
  const element = h(
    "div",
    { class: "xai-header" },
    h("div", { class: "xai-row" }, classes, source.live && classPicker(source)),
    h("div", { class: "xai-row" }, facts, layer.element, source.live && exportMenu(stage, say)),
  );
  return {
    element,
    show() {
      const { result, layers = [], settings } = source.view;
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
      layer.element.hidden = !layers.length;
      if (!source.pending) {
        const options = layers.toReversed().map((name) => ({ name, title: name }));
        layer.show(options, settings.layer ?? result?.layer ?? "");
      }
    },
  };
}
