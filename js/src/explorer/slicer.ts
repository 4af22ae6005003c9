/** Moves through a volume: the slice and the axis of all cards, and beside each tile a map's weight along that axis. */

import { button, h, rebuild, setAttributes, setText, share, svg } from "../dom";
import { segments, slider } from "../fields";
import { AXES, along, strongest } from "../volumes";
import { Slice } from "./scene";
import type { Stage } from "./stage";

const OPTIONS = AXES.map((axis, at) => ({
  name: String(at),
  title: axis.replace(/./, (first) => first.toUpperCase()),
}));

export function slicer(stage: Stage) {
  const sliderFor = (count: number) =>
    slider({
      label: "Slice",
      boxLabel: "Exact slice",
      help: "The slice on all cards. Page Up and Page Down move it from a map.",
      ...{ min: 0, max: count - 1, step: 1, least: 0, most: count - 1, whole: true, clamps: true },
      onInput: (index) => stage.showSlice(index),
    });
  let [count, slice] = [0, sliderFor(1)];
  const axes = segments("Axis", ([axis]) => stage.showAxis(Number(axis)));
  const follow = button("", () => stage.showSlice(null), { class: "xai-link" });
  const element = h("div", { class: "xai-row xai-slicer", "data-local": true }, slice.element, axes.element, follow);
  let shown: string | undefined;
  return {
    element,
    show() {
      const before = shown;
      shown = stage.source.view.result?.picture.blob ?? shown;
      if (before && before !== shown && stage.chosen.axis !== null) stage.forgetSlices();
      const { scene } = stage;
      element.hidden = !(scene instanceof Slice);
      if (!(scene instanceof Slice)) return;
      if (count !== scene.count) {
        const old = slice.element;
        [count, slice] = [scene.count, sliderFor(scene.count)];
        old.replaceWith(slice.element);
      }
      slice.show(scene.index);
      axes.show(OPTIONS, [String(scene.axis)]);
      const title = stage.leading?.title;
      const follows = stage.chosen.slice === null;
      setText(follow, `${follows ? "Where" : "Go to where"} ${title} is strongest`);
      setAttributes(follow, { hidden: !title, "aria-disabled": String(follows) });
    },
  };
}

/** The first slice is at the top. A click goes to a slice. */
export function gauge(stage: Stage) {
  const [profile, marker] = [h("div"), h("i")];
  const element = h("div", { class: "xai-gauge", role: "img" }, profile, marker);
  const go = (event: PointerEvent) => {
    const [{ top, height }, { scene }] = [element.getBoundingClientRect(), stage];
    if (scene instanceof Slice) stage.showSlice(Math.floor((scene.count * (event.clientY - top)) / height));
  };
  element.addEventListener("pointerdown", (event) => {
    element.setPointerCapture(event.pointerId);
    go(event);
  });
  element.addEventListener("pointermove", (event) => element.hasPointerCapture(event.pointerId) && go(event));
  return {
    element,
    /** `id` names the weights, and `owner` says whose they are. */
    show(id: string | null | undefined, owner: string) {
      const { scene } = stage;
      element.hidden = !(scene instanceof Slice);
      if (!(scene instanceof Slice)) return;
      const all = scene.floats(id);
      const weights = all?.some(Boolean) ? along(all, scene.volume.shape, scene.axis) : undefined;
      const peak = weights ? strongest(weights) : 0;
      rebuild(profile, [weights && id, scene.axis], () => {
        if (!weights) return [];
        const steps = Array.from(weights, (weight) => `H${(weight / (weights[peak] ?? 1)).toFixed(3)}v1`);
        const frame = { viewBox: `0 0 1.08 ${scene.count}`, preserveAspectRatio: "none" };
        return [svg("svg", frame, svg("path", { d: `M0 0${steps.join("")}H0z` }))];
      });
      marker.style.top = share((scene.index + 0.5) / scene.count);
      const axis = AXES[scene.axis];
      const text = weights
        ? `The weight of ${owner} along the ${axis}. Most is in slice ${peak}.`
        : `Slice ${scene.index} along the ${axis}`;
      setAttributes(element, { "aria-label": text, title: text });
    },
  };
}
