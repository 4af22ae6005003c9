/** A picture or map that zooms, pans and points together with the others. */

import { h, rebuild, setText, share } from "../dom";
import { clamp } from "../numbers";
import { laneNumbers, tracesOn } from "./lanes";
import { outlineOf } from "./outline";
import { Slice, Traces } from "./scene";
import { gauge } from "./slicer";
import type { Stage } from "./stage";

const ARROWS: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};
const PAGES: Record<string, number> = { PageUp: -1, PageDown: 1 };
const OUTLINED = ["outline", "region"] as const;
const LONGEST_CLICK = 4; // pixels; any more is a drag

/** A click on the input explains the object there. A signal has no tile for its input, so there any tile does that. */
export function tile(stage: Stage, isInput = false) {
  const [canvas, traces, numbers] = [h("canvas"), h("div"), h("div", { "aria-hidden": "true" })];
  const weights = gauge(stage);
  const outline = h("div", { class: "xai-outline" });
  const crosshair = h("div", { class: "xai-crosshair" });
  const readout = h("div", { class: "xai-readout" });
  const message = h("div", { class: "xai-tile-message" });
  const element = h(
    "div",
    { class: "xai-tile", tabindex: 0, role: "img" },
    canvas,
    traces,
    outline,
    crosshair,
    readout,
    message,
  );

  const inSight = () => stage.scene?.window ?? ([0, 0, 1, 1] as const);
  const follow = (event: MouseEvent) => {
    const box = element.getBoundingClientRect();
    const [left, top, width, height] = inSight();
    stage.point([
      left + (width * (event.clientX - box.left)) / box.width,
      top + (height * (event.clientY - box.top)) / box.height,
    ]);
  };
  const picks = () => stage.hasObjects && (isInput || stage.scene instanceof Traces);
  let dragged = 0;
  element.addEventListener("pointerdown", (event) => {
    dragged = 0;
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("click", (event) => {
    if (!picks() || dragged > LONGEST_CLICK || event.detail > 1) return;
    follow(event);
    stage.pick();
  });
  element.addEventListener("pointermove", (event) => {
    const [left, top, size] = stage.display.zoom;
    if (element.hasPointerCapture(event.pointerId)) {
      dragged += Math.hypot(event.movementX, event.movementY);
      stage.panTo(
        left - (size * event.movementX) / element.clientWidth,
        top - (size * event.movementY) / element.clientHeight,
      );
    }
    follow(event);
  });
  for (const leaving of ["pointerleave", "blur"]) element.addEventListener(leaving, () => stage.point(null));
  element.addEventListener("dblclick", () => stage.panTo(0, 0, 1));
  element.addEventListener(
    "wheel",
    (event) => {
      // A plain wheel scrolls the notebook, unless the user has clicked into the tile.
      if (!event.ctrlKey && !event.metaKey && !element.matches(":focus")) return;
      event.preventDefault();
      follow(event);
      stage.zoomBy(Math.exp(-clamp(event.deltaY, -60, 60) / 200));
    },
    { passive: false },
  );
  element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey) return; // the browser's own zoom
    const [arrow, page, { scene }] = [ARROWS[event.key], PAGES[event.key], stage];
    const [left, top, size] = stage.display.zoom;
    const [x, y] = stage.cursor ?? [left + size / 2, top + inSight()[3] / 2];
    if (arrow) {
      const row = scene instanceof Traces ? 1 / scene.height : size / 32;
      const [across, down] = [x + (arrow[0] * size) / 32, y + arrow[1] * row];
      stage.point([across, down]);
      stage.panTo(clamp(left, across - size, across), clamp(top, down - size, down));
    } else if (page && scene instanceof Slice) stage.showSlice(scene.index + page);
    else if (["+", "=", "-"].includes(event.key)) stage.zoomBy(event.key === "-" ? 2 / 3 : 3 / 2);
    else if (event.key === "0") stage.panTo(0, 0, 1);
    else if (event.key === "Enter" && !event.shiftKey && picks()) {
      stage.point([x, y]);
      stage.pick();
    } else return;
    event.preventDefault();
  });

  return {
    element: h("div", { class: "xai-frame" }, element, weights.element, numbers),
    canvas,
    weights,
    /** `text` stands in for a missing picture, and `value` is what lies under the crosshair. */
    show(name: string, text: string, value: string) {
      const [left, top, width, height] = inSight();
      const scene = text ? undefined : stage.scene;
      const keys = `Arrow keys read values; plus and minus zoom${scene instanceof Slice ? "; page keys slice" : ""}.`;
      element.setAttribute(
        "aria-label",
        `${name}. ${text || value} ${keys}${picks() ? " Enter explains the object there." : ""}`,
      );
      element.classList.toggle("xai-picks", picks());
      // Traces are drawn anew for the stretch that is in sight.
      const [x, y, size] = scene instanceof Traces ? [0, 0, 1] : [left, top, width];
      canvas.style.transform = `scale(${1 / size}) translate(${share(-x)}, ${share(-y)})`;
      canvas.classList.toggle("xai-pixels", scene instanceof Traces || canvas.width * size < 100);
      canvas.hidden = Boolean(text);
      const edges = OUTLINED.map((of) => stage.source.view.result?.[of]).map((id) => stage.source.blob(id) && id);
      rebuild(outline, [scene?.key, edges], () => OUTLINED.map((of) => outlineOf(scene?.outline(of), of)));
      for (const edge of outline.children) edge.setAttribute("viewBox", `${x} ${y} ${size} ${size}`);
      const lanes = scene instanceof Traces ? scene : undefined;
      rebuild(traces, lanes?.key, () => [tracesOn(lanes?.still())]);
      rebuild(numbers, lanes?.key, () => (lanes ? laneNumbers(lanes) : []));
      setText(message, text);
      setText(readout, text ? "" : value);
      crosshair.hidden = !stage.cursor || Boolean(text);
      if (stage.cursor) {
        crosshair.style.setProperty("--x", share((stage.cursor[0] - left) / width));
        crosshair.style.setProperty("--y", share((stage.cursor[1] - top) / height));
      }
    },
  };
}
