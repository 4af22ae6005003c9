/** The edge of a mask or of the explained region, drawn over a picture. */

import { svg } from "../dom";

/** The key in a result: "outline" is the mask's. */
export type Outlined = "outline" | "region";

/** The sides that a pixel inside shares with one outside, as shares of the picture. */
export function edgesOf(inside: ArrayLike<number>, width: number, height: number): Float32Array {
  const at = (x: number, y: number) => x >= 0 && x < width && Boolean(inside[y * width + x]);
  const segments: number[] = [];
  for (let y = 0; y <= height; y++) {
    for (let x = 0; x <= width; x++) {
      const here = y < height && at(x, y);
      if (here !== at(x, y - 1)) segments.push(x / width, y / height, (x + 1) / width, y / height);
      if (y < height && here !== at(x - 1, y)) segments.push(x / width, y / height, x / width, (y + 1) / height);
    }
  }
  return Float32Array.from(segments);
}

/** `segments` holds x1, y1, x2 and y2 for each. */
export function pathOf(segments: Float32Array): string {
  return Array.from(segments, (value, at) => `${"M L "[at % 4]}${Number(value.toFixed(5))}`).join("");
}

/** A thin line on a wide one, which shows on any colour: dark on light for the mask, and the reverse for the region. */
export function outlineOf(segments: Float32Array | undefined, of: Outlined): SVGElement | undefined {
  if (!segments) return undefined;
  const d = pathOf(segments);
  const kind = `xai-edge xai-of-${of === "region" ? "region" : "mask"}`;
  const frame = { class: kind, viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", frame, svg("path", { d }), svg("path", { d }));
}
