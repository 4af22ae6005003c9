/** What the tiles share: display options, zoom, the crosshair and decoded arrays. */

import type { Source } from "../connection";
import { clamp } from "../numbers";
import type { Backdrop } from "../paint";
import type { Display, ExplorerView } from "../types";

export const DEFAULT_DISPLAY: Display = { overlay: 0.8, mode: "signed", clip: 99, zoom: [0, 0, 1] };
const SMALLEST_ZOOM = 1 / 32;
const QUIET_MS = 400;

export class Stage {
  display: Display;
  /** As shares of the picture. */
  cursor: [number, number] | null = null;
  onChange = () => {};
  private telling: ReturnType<typeof setTimeout> | undefined;
  private readonly planes = new WeakMap<ArrayBuffer, Float32Array>();

  constructor(readonly source: Source<ExplorerView>) {
    this.display = source.view.display ?? DEFAULT_DISPLAY;
  }

  change(display: Partial<Display>): void {
    this.display = { ...this.display, ...display };
    // The screen does not wait for the kernel, which needs the options only for the saved picture.
    clearTimeout(this.telling);
    this.telling = setTimeout(() => this.source.tell("display", { display: this.display }), QUIET_MS);
    this.onChange();
  }

  point(cursor: [number, number] | null): void {
    this.cursor = cursor && [clamp(cursor[0], 0, 0.9999), clamp(cursor[1], 0, 0.9999)];
    this.onChange();
  }

  panTo(left: number, top: number, size = this.display.zoom[2]): void {
    this.change({ zoom: [clamp(left, 0, 1 - size), clamp(top, 0, 1 - size), size] });
  }

  /** Keeps the point under the cursor, or else the centre, where it is. */
  zoomBy(factor: number): void {
    const [left, top, size] = this.display.zoom;
    const [x, y] = this.cursor ?? [left + size / 2, top + size / 2];
    const next = clamp(size / factor, SMALLEST_ZOOM, 1);
    this.panTo(x - ((x - left) * next) / size, y - ((y - top) * next) / size, next);
  }

  plane(id: string | null | undefined): Float32Array | undefined {
    const buffer = this.source.blob(id);
    if (buffer && !this.planes.has(buffer)) this.planes.set(buffer, new Float32Array(buffer));
    return buffer && this.planes.get(buffer);
  }

  backdrop(picture = this.source.view.result?.picture.blob): Backdrop | undefined {
    const result = this.source.view.result;
    const [pixels, colours] = [this.source.blob(picture), this.source.blob(result?.colours)];
    if (!result || !pixels || !colours) return undefined;
    const { width, height } = result.picture;
    return { pixels: new Uint8Array(pixels), colours: new Uint8Array(colours), width, height };
  }

  /** The column, row and flat index under the crosshair. */
  pixel(): [number, number, number] | undefined {
    const picture = this.source.view.result?.picture;
    if (!this.cursor || !picture) return undefined;
    const [column, row] = [Math.floor(this.cursor[0] * picture.width), Math.floor(this.cursor[1] * picture.height)];
    return [column, row, row * picture.width + column];
  }
}
