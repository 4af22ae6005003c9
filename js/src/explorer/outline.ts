/** The edge of a mask, drawn over a picture. */

import { svg } from "../dom";

/** `segments` holds x1, y1, x2 and y2 for each. */
export function pathOf(segments: Float32Array): string {
  return Array.from(segments, (value, at) => `${"M L "[at % 4]}${Number(value.toFixed(5))}`).join("");
}

/** A dark line on a light one, which shows on any colour. */
export function outlineOf(segments: Float32Array): SVGElement {
  const d = pathOf(segments);
  const frame = { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", frame, svg("path", { d }), svg("path", { d }));
}
