/** What the model found, where the model runs, further methods, and the export menu. */

import { button, h, rebuild, setText } from "../dom";
import { dropdown } from "../fields";
import type { ResultView } from "../types";
import { chipsOf, classPicker, explain } from "./classPicker";
import { exportMenu } from "./exportMenu";
import type { Stage } from "./stage";
import { hasWorkLeft, methodsOf } from "./states";

/** A picture's width comes first. Any other input goes by its tensor's shape. */
function sizeInWords({ size, volume, signal }: ResultView): string {
  const isThinned = Math.max(signal?.step ?? 1, ...(volume?.block ?? [])) > 1;
  const lengths = volume?.shape ?? (signal ? [signal.channels, signal.length] : size);
  return `${lengths.join("×")}${isThinned ? ", thinned on screen" : ""}`;
}

export function header(stage: Stage, say: (text: string) => void) {
  const { source } = stage;
  const classes = h("div", { class: "xai-classes", role: "group", "aria-label": "Class to explain" });
  const facts = h("span", { class: "xai-facts" });
  const adder = dropdown("Add a method", (name) => name && source.set({ methods: [...methodsOf(source), name] }));
  const stop = button("Stop", () => source.send(source.view.stopped ? "resume" : "stop"), {
    class: "xai-button xai-stop",
  });
  const picker = classPicker(source);
  const menu = exportMenu(stage, say);
  const found = h("div", { class: "xai-row" }, classes, source.live && picker.element);
  const element = h(
    "div",
    { class: "xai-header" },
    found,
    h("div", { class: "xai-row" }, source.live && stop, facts, ...(source.live ? [adder.element, menu.element] : [])),
  );
  return {
    element,
    show() {
      const { result, offered = [] } = source.view;
      const noun = result?.words.noun ?? "class";
      classes.ariaLabel = `${noun[0]?.toUpperCase()}${noun.slice(1)} to explain`;
      picker.show(noun);
      found.classList.toggle("xai-one-line", Boolean(result?.region) || noun === "prompt");
      const shown = result ? chipsOf(result) : [];
      rebuild(classes, [shown, result?.target, noun], () =>
        shown.map(({ index, label, share }) => {
          const area = result?.task === "segmenter" ? `, on ${share} of the input` : "";
          const chip = button(h("span", {}, h("bdi", {}, label)), () => explain(source, index), {
            class: noun === "prompt" ? "xai-chip xai-prompt" : "xai-chip",
            title: `${label} (${noun} ${index})${area}`,
            disabled: !source.live,
            "data-key": index,
            "aria-pressed": String(index === result?.target),
          });
          chip.append(" ", h("b", {}, share));
          return chip;
        }),
      );
      const parts = result ? [result.device, sizeInWords(result), !source.live && result.layer] : [];
      setText(facts, parts.filter(Boolean).join(" · "));
      facts.title = result?.model ?? "";
      setText(stop, source.view.stopped ? "Resume" : "Stop");
      stop.classList.toggle("xai-idle", source.gone || !hasWorkLeft(source.view));
      menu.show();
      const more = offered.filter(({ name }) => !methodsOf(source).includes(name));
      adder.show([{ name: "", title: "Add a method…" }, ...more], "");
    },
  };
}
