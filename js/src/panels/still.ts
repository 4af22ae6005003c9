/** A picture in a panel, which follows the cards' slice, or their stretch of a signal. */

import { h } from "../dom";
import { tracesOn } from "../explorer/lanes";
import { outlineOf } from "../explorer/outline";
import type { Scene, Still } from "../explorer/scene";
import { paintPicture } from "../paint";

/** `paint` may put a map in place of the plain picture. */
export function stillOf(scene: Scene, label: string, still: Still | undefined, paint = paintPicture): HTMLElement {
  const canvas = h("canvas", { role: "img", "aria-label": label });
  if (still) paint(canvas, still);
  return h("div", { class: "xai-still" }, canvas, tracesOn(still), outlineOf(scene.outline("region"), "region"));
}
