/** One method: its map, colour bar and scores. */

import { button, h, rebuild, setAttributes, setText, short } from "../dom";
import { dropdown } from "../fields";
import { paintMap } from "../paint";
import { scores } from "./scores";
import type { Stage } from "./stage";
import { isOutdated, methodsOf } from "./states";
import { tile } from "./tile";

export function methodCard(stage: Stage, name: string) {
  const { source } = stage;
  const title = h("span", { class: "xai-title-text" });
  const badges = h("span", { class: "xai-badges" });
  const layer = dropdown("Grad-CAM layer", (layer) => source.set({ layer }));
  const others = () => methodsOf(source).filter((other) => other !== name);
  const remove = button("×", () => source.set({ methods: others() }), { class: "xai-icon" });
  const picture = tile(stage);
  const [bar, low, high] = [h("div", { class: "xai-colours" }), h("span"), h("span")];
  const numbers = scores(source);
  const element = h(
    "div",
    { class: "xai-card", role: "group", "data-method": name },
    h("div", { class: "xai-title" }, title, badges, layer.element, remove),
    picture.element,
    h("div", { class: "xai-under" }, bar, h("div", { class: "xai-ends" }, low, high)),
    numbers.element,
  );
  let painted = "";
  let paintedOn = "";

  return {
    element,
    show() {
      const { result, offered, state, questions, layers = [], layerOwner, settings } = source.view;
      const method = result?.methods.find((candidate) => candidate.name === name);
      const label = method?.title ?? offered?.find((candidate) => candidate.name === name)?.title ?? name;
      setText(title, label);
      title.title = label;
      element.setAttribute("aria-label", label);
      const won = questions.filter(
        (metric) => result?.verdicts[metric.name]?.best === name && !isOutdated(metric, source),
      );
      rebuild(badges, won, () =>
        won.map(({ symbol, question }) => {
          const text = `Best: ${question}`;
          return h("span", { class: "xai-badge", role: "img", "aria-label": text, title: text }, symbol);
        }),
      );
      layer.element.hidden = layerOwner !== name || !layers.length;
      if (!source.pending && !layer.element.hidden) {
        const options = layers.toReversed().map((name) => ({ name, title: name }));
        layer.show(options, settings.layer ?? result?.layer ?? "");
      }
      setAttributes(remove, { "aria-label": `Remove ${label}`, hidden: !source.live || !others().length });

      const [plane, backdrop] = [stage.plane(method?.map), stage.backdrop()];
      const { overlay, mode, clip } = stage.display;
      const wanted = [method?.map, result?.picture.blob, overlay, mode, clip].join();
      if (plane && backdrop && painted !== wanted) {
        const scale = paintMap(picture.canvas, plane, backdrop, stage.display);
        [painted, paintedOn] = [wanted, result?.picture.blob ?? ""];
        bar.style.background = scale.gradient;
        setText(low, short(scale.low));
        setText(high, short(scale.high));
      }
      const hasOld = paintedOn === result?.picture.blob && state === "working";
      let text = plane || hasOld ? "" : state === "error" ? "No map" : "Computing…";
      if (method?.unavailable) text = `Unavailable: ${method.unavailable}`;
      const value = plane?.[stage.pixel()?.[2] ?? -1];
      picture.show(`${label} map`, text, value === undefined ? "" : short(value, 3));
      element.classList.toggle("xai-old-map", !plane);
      element.classList.toggle("xai-no-map", Boolean(text));
      numbers.show(method);
    },
  };
}
