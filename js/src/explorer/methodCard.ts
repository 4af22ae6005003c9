/** One method: its map, colour bar and scores. */

import { button, h, rebuild, setAttributes, setText, short } from "../dom";
import { dropdown } from "../fields";
import { limitOf, paintMap, scaleOf } from "../paint";
import { scores } from "./scores";
import type { Stage } from "./stage";
import { isHalted, isOutdated, methodsOf } from "./states";
import { tile } from "./tile";

const CANCELS = "Blank: its channels cancel out at every pixel, and their sum is what is shown.";
const HIDDEN_BY = {
  positive: "Blank: no value is above zero. Choose Signed to see it.",
  signed: CANCELS,
  absolute: CANCELS,
};

export function methodCard(stage: Stage, name: string) {
  const { source } = stage;
  const title = h("span", { class: "xai-title-text" });
  const badges = h("span", { class: "xai-badges" });
  let asked = name; // what the list has made of the name, before the kernel knows
  const pick = (value: string) => {
    const own = source.view.copies?.[name];
    if (!own?.value) return source.set({ layer: value });
    const before = asked;
    asked = `${own.stem}@${value}`;
    source.set({ methods: methodsOf(source).map((other) => (other === before ? asked : other)) });
  };
  const layer = dropdown("", pick);
  // A list shows one line only, so it lies unseen over the name, which may wrap.
  const layerName = h("bdi", { dir: "ltr" });
  const layerBox = h("span", { class: "xai-layer" }, h("span", { "aria-hidden": "true" }, layerName), layer.element);
  const others = () => methodsOf(source).filter((other) => other !== asked);
  const remove = button("×", () => source.set({ methods: others() }), { class: "xai-icon" });
  const copy = button("", () => source.send("copy", { name: asked }), { class: "xai-link xai-copy" });
  const retry = button("Retry", () => source.send("retry"), { class: "xai-link" });
  const better = button("", () => pick(source.view.betterLayers?.[name] ?? ""), { class: "xai-link" });
  const picture = tile(stage);
  const [bar, low, high] = [h("div", { class: "xai-colours" }), h("span"), h("span")];
  const numbers = scores(source);
  const element = h(
    "div",
    { class: "xai-card", role: "group" },
    h("div", { class: "xai-title" }, title, badges, retry, remove),
    h(
      "div",
      { class: "xai-body" },
      picture.element,
      h("div", { class: "xai-under" }, better, bar, h("div", { class: "xai-ends" }, low, high, layerBox, copy)),
    ),
    numbers.element,
  );
  let painted = "";
  let paintedOn = "";
  let scaled = "";

  return {
    element,
    /** A copy keeps its card when its list gives it another name. */
    show(now: string) {
      name = now;
      if (!source.pending) asked = name;
      const own = source.view.copies?.[name];
      const { result, offered, state, questions, layers = [], layerOwner, settings } = source.view;
      const method = result?.methods.find((candidate) => candidate.name === name);
      const label = method?.title ?? own?.title ?? offered?.find((candidate) => candidate.name === name)?.title ?? name;
      setText(title, label);
      setAttributes(element, { "aria-label": label, "data-method": name });
      const won = questions.filter(
        (metric) => result?.verdicts[metric.name]?.best === name && !isOutdated(metric, source),
      );
      rebuild(badges, won, () =>
        won.map(({ symbol, question }) => {
          const text = `Best: ${question}`;
          return h("span", { class: "xai-badge", role: "img", "aria-label": text, title: text }, symbol);
        }),
      );
      layerBox.hidden = !own?.value && (layerOwner !== name || !layers.length);
      layer.element.ariaLabel = own?.value ? `The ${own.setting} of ${label}` : "Grad-CAM layer";
      if (!source.pending && !layerBox.hidden) {
        const options = (own?.value ? own.options : layers.toReversed()).map((name) => ({ name, title: name }));
        layer.show(options, own?.value ?? settings.layer ?? result?.layer ?? "");
      }
      setText(layerName, layer.element.value);
      layerBox.title = layer.element.value;
      const copying = `Duplicate ${label} with another ${own?.setting}`;
      setText(copy, layerBox.hidden ? `+ ${own?.setting}` : "+");
      setAttributes(copy, { "aria-label": copying, title: copying, hidden: !own });
      setAttributes(remove, { "aria-label": `Remove ${label}`, hidden: !source.live || !others().length });

      const { scene, display, cursor } = stage;
      const [plane, backdrop] = [scene?.map(method?.map), scene?.backdrop()];
      const colouring = [method?.map, display.mode, display.clip].join();
      const wanted = [colouring, scene?.key, display.overlay].join();
      if (scene && plane && backdrop && painted !== wanted) {
        paintMap(picture.canvas, scene.cut(plane), backdrop, display, limitOf(plane, display));
        [painted, paintedOn] = [wanted, scene.key];
      }
      if (plane && backdrop && scaled !== colouring) {
        const scale = scaleOf(plane, backdrop.colours, display);
        scaled = colouring;
        bar.style.background = scale.gradient;
        setText(low, short(scale.low));
        setText(high, short(scale.high));
      }
      const halted = isHalted(source);
      const hasOld = paintedOn === scene?.key && state === "working" && !halted;
      let text = plane || hasOld ? "" : halted ? "No map" : "Computing…";
      if (plane && limitOf(plane, display) === 0) text = method?.blank ?? HIDDEN_BY[display.mode];
      if (method?.unavailable) text = `Unavailable: ${method.unavailable}`;
      const betterLayer = method?.blank && source.view.betterLayers?.[name];
      if (betterLayer) text += ` At layer ${betterLayer} it is not blank.`;
      better.hidden = !betterLayer;
      setText(better, `Use layer ${betterLayer}`);
      retry.hidden = state === "error" || !source.view.retriable?.includes(name);
      const value = plane && cursor ? scene?.valueAt(plane, cursor) : undefined;
      const place = cursor && result?.signal ? `${scene?.place(cursor)}: ` : "";
      picture.show(`${label} map`, text, value === undefined ? "" : place + short(value, 3));
      picture.weights.show(method?.weights, label);
      element.classList.toggle("xai-old-map", !plane);
      element.classList.toggle("xai-no-map", Boolean(text));
      numbers.show(method);
    },
  };
}
