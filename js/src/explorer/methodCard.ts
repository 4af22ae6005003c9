/** One method: its map, colour bar and scores. */

import { button, h, setAttributes, setText, short } from "../dom";
import { paintMap } from "../paint";
import { scores } from "./scores";
import type { Stage } from "./stage";
import { tile } from "./tile";

export function methodCard(stage: Stage, name: string) {
  const { source } = stage;
  const title = h("span", { class: "xai-title-text" });
  const badge = h(
    "span",
    { class: "xai-badge", role: "img", "aria-label": "best", title: "The verdict's winner" },
    "★",
  );
  const others = () => source.view.settings.methods.filter((other) => other !== name);
  const remove = button("×", () => source.set({ methods: others() }), { class: "xai-icon" });
  const picture = tile(stage);
  const [bar, low, high] = [h("div", { class: "xai-colours" }), h("span"), h("span")];
  const numbers = scores();
  const element = h(
    "div",
    { class: "xai-card", role: "group", "data-method": name },
    h("div", { class: "xai-title" }, title, badge, remove),
    picture.element,
    h("div", { class: "xai-under" }, bar, h("div", { class: "xai-ends" }, low, high)),
    numbers.element,
  );
  let painted = "";
  let paintedOn = "";

  return {
    element,
    show(stale: boolean) {
      const { result, offered, state } = source.view;
      const method = result?.methods.find((candidate) => candidate.name === name);
      const label = method?.title ?? offered?.find((candidate) => candidate.name === name)?.title ?? name;
      setText(title, label);
      title.title = label;
      element.setAttribute("aria-label", label);
      badge.hidden = stale || result?.verdict.best !== name;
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
      numbers.show(method, result, stale);
    },
  };
}
