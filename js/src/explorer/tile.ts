/** A picture or map that zooms, pans and points together with the others. */

import { h, rebuild, setText, share } from "../dom";
import { clamp } from "../numbers";
import { outlineOf } from "./outline";
import type { Stage } from "./stage";

const ARROWS: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

export function tile(stage: Stage) {
  const canvas = h("canvas");
  const outline = h("div", { class: "xai-outline" });
  const crosshair = h("div", { class: "xai-crosshair" });
  const readout = h("div", { class: "xai-readout" });
  const message = h("div", { class: "xai-tile-message" });
  const element = h(
    "div",
    { class: "xai-tile", tabindex: 0, role: "img" },
    canvas,
    outline,
    crosshair,
    readout,
    message,
  );

  const follow = (event: MouseEvent) => {
    const box = element.getBoundingClientRect();
    const [left, top, size] = stage.display.zoom;
    stage.point([
      left + (size * (event.clientX - box.left)) / box.width,
      top + (size * (event.clientY - box.top)) / box.height,
    ]);
  };
  element.addEventListener("pointerdown", (event) => element.setPointerCapture(event.pointerId));
  element.addEventListener("pointermove", (event) => {
    const [left, top, size] = stage.display.zoom;
    if (element.hasPointerCapture(event.pointerId)) {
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
    const arrow = ARROWS[event.key];
    const [left, top, size] = stage.display.zoom;
    if (arrow) {
      const [x, y] = stage.cursor ?? [left + size / 2, top + size / 2];
      const [across, down] = [x + (arrow[0] * size) / 32, y + (arrow[1] * size) / 32];
      stage.point([across, down]);
      stage.panTo(clamp(left, across - size, across), clamp(top, down - size, down));
    } else if (["+", "=", "-"].includes(event.key)) stage.zoomBy(event.key === "-" ? 2 / 3 : 3 / 2);
    else if (event.key === "0") stage.panTo(0, 0, 1);
    else return;
    event.preventDefault();
  });

  return {
    element,
    canvas,
    /** `text` stands in for a missing picture, and `value` is what lies under the crosshair. */
    show(name: string, text: string, value: string) {
      const [left, top, size] = stage.display.zoom;
      element.setAttribute("aria-label", `${name}. ${text || value} Arrow keys read values; plus and minus zoom.`);
      canvas.style.transform = `scale(${1 / size}) translate(${share(-left)}, ${share(-top)})`;
      canvas.classList.toggle("xai-pixels", canvas.width * size < 100);
      canvas.hidden = Boolean(text);
      const edge = text ? undefined : stage.plane(stage.source.view.result?.outline);
      rebuild(outline, edge && stage.source.view.result?.outline, () => [edge && outlineOf(edge)]);
      outline.firstElementChild?.setAttribute("viewBox", `${left} ${top} ${size} ${size}`);
      setText(message, text);
      setText(readout, text ? "" : value);
      crosshair.hidden = !stage.cursor || Boolean(text);
      if (stage.cursor) {
        crosshair.style.setProperty("--x", share((stage.cursor[0] - left) / size));
        crosshair.style.setProperty("--y", share((stage.cursor[1] - top) / size));
      }
    },
  };
}
