/** Colours a map, by the same rules as xai_widgets/export/display.py. */

import type { Display } from "./types";

export interface Backdrop {
  pixels: Uint8Array;
  width: number;
  height: number;
  /** 256 diverging, then 256 sequential colours. */
  colours: Uint8Array;
}

export interface Scale {
  low: number;
  high: number;
  gradient: string;
}

const sortedSizes = new WeakMap<Float32Array, Partial<Record<Display["mode"], Float32Array>>>();

function shown(value: number, mode: Display["mode"]): number {
  return mode === "signed" ? value : mode === "positive" ? Math.max(value, 0) : Math.abs(value);
}

export function limitOf(plane: Float32Array, display: Display): number {
  const known = sortedSizes.get(plane) ?? {};
  sortedSizes.set(plane, known);
  const sizes = known[display.mode] ?? plane.map((value) => Math.abs(shown(value, display.mode))).sort();
  known[display.mode] = sizes;
  return sizes[Math.floor(((sizes.length - 1) * display.clip) / 100)] || (sizes.at(-1) ?? 0);
}

function draw(canvas: HTMLCanvasElement, backdrop: Backdrop, channel: (pixel: number, channel: number) => number) {
  const image = new ImageData(backdrop.width, backdrop.height);
  for (let pixel = 0; pixel < backdrop.width * backdrop.height; pixel++) {
    for (let c = 0; c < 3; c++) image.data[4 * pixel + c] = channel(pixel, c);
    image.data[4 * pixel + 3] = 255;
  }
  canvas.width = backdrop.width;
  canvas.height = backdrop.height;
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

export function paintPicture(canvas: HTMLCanvasElement, backdrop: Backdrop): void {
  draw(canvas, backdrop, (pixel, c) => backdrop.pixels[3 * pixel + c] ?? 0);
}

export function paintMap(
  canvas: HTMLCanvasElement,
  plane: ArrayLike<number>,
  backdrop: Backdrop,
  display: Display,
  limit: number,
): void {
  const { pixels, colours } = backdrop;
  const signed = display.mode === "signed";
  let entry = 0;
  let grey = 0;
  draw(canvas, backdrop, (pixel, c) => {
    if (c === 0) {
      const level = Math.max(-1, Math.min(1, shown(plane[pixel] ?? 0, display.mode) / (limit || 1)));
      entry = signed ? Math.round(((level + 1) / 2) * 255) : 256 + Math.round(level * 255);
      const at = 3 * pixel;
      grey = 0.299 * (pixels[at] ?? 0) + 0.587 * (pixels[at + 1] ?? 0) + 0.114 * (pixels[at + 2] ?? 0);
    }
    return display.overlay * (colours[3 * entry + c] ?? 0) + (1 - display.overlay) * grey;
  });
}

/** The colour bar of a whole map, which all its slices share. */
export function scaleOf(map: Float32Array, colours: Uint8Array, display: Display): Scale {
  const [signed, limit] = [display.mode === "signed", limitOf(map, display)];
  const twoSided = signed && map.some((value) => value < 0);
  const [first, last] = signed ? [twoSided ? 0 : 128, 255] : [256, 511];
  const stops = Array.from({ length: 17 }, (_, stop) => {
    const at = 3 * Math.round(first + ((last - first) * stop) / 16);
    return `rgb(${colours.slice(at, at + 3).join(" ")})`;
  });
  return { low: twoSided ? -limit : 0, high: limit, gradient: `linear-gradient(to right, ${stops.join()})` };
}
