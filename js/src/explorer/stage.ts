/** What the tiles share: display options, the slice, zoom and the crosshair. */

import type { Source } from "../connection";
import { clamp } from "../numbers";
import { MOST_COLUMNS } from "../signals";
import type { Chosen, Display, ExplorerView, MethodView } from "../types";
import { along, strongest } from "../volumes";
import { Scene, Slice, Traces } from "./scene";

export const DEFAULT_DISPLAY: Display = { overlay: 0.8, mode: "signed", clip: 99, zoom: [0, 0, 1] };
const SMALLEST_ZOOM = 1 / 32;
const FEWEST_SAMPLES = 50;
const QUIET_MS = 400;

export class Stage {
  chosen: Chosen;
  /** As shares of the picture. */
  cursor: [number, number] | null = null;
  /** How many a signal is drawn in. More than the screen has would make the browser skip some. */
  columns = MOST_COLUMNS;
  onChange = () => {};
  /** Puts a passing message in the status line. */
  say = (_: string) => {};
  private telling: ReturnType<typeof setTimeout> | undefined;
  /** The user's slices along the axes that are not shown. */
  private readonly slices = new Map<number, number | null>();

  constructor(readonly source: Source<ExplorerView>) {
    this.chosen = source.view.display ?? { ...DEFAULT_DISPLAY, clip: null, axis: null, slice: null };
  }

  get display(): Display {
    const { overlay, mode, clip, zoom } = this.chosen;
    return { overlay, mode, zoom, clip: clip ?? this.source.view.result?.clip ?? DEFAULT_DISPLAY.clip };
  }

  get leading(): MethodView | undefined {
    const { result } = this.source.view;
    return result?.methods.find(({ name }) => name === result.leading);
  }

  get scene(): Scene | undefined {
    const { result } = this.source.view;
    if (!result) return undefined;
    const picture: ConstructorParameters<typeof Scene> = [result, (id) => this.source.blob(id), this.chosen.zoom];
    if (result.signal) return new Traces(picture, result.signal, this.columns);
    if (!result.volume) return new Scene(...picture);
    const { shape } = result.volume;
    const axis = this.chosen.axis ?? result.volume.axis;
    const [count, weights] = [shape[axis] ?? 1, this.source.blob(this.leading?.weights)];
    const first = weights ? strongest(along(new Float32Array(weights), shape, axis)) : Math.floor(count / 2);
    return new Slice(picture, result.volume, axis, Math.min(this.chosen.slice ?? first, count - 1));
  }

  change(chosen: Partial<Chosen>): void {
    this.chosen = { ...this.chosen, ...chosen };
    // The screen does not wait for the kernel, which needs the options only for the saved picture.
    clearTimeout(this.telling);
    this.telling = setTimeout(() => this.source.tell("display", { display: this.chosen }), QUIET_MS);
    this.onChange();
  }

  /** Null goes to where the leading map is strongest, and follows it from then on. */
  showSlice(index: number | null): void {
    const { scene } = this;
    if (scene instanceof Slice) this.change({ axis: scene.axis, slice: index && clamp(index, 0, scene.count - 1) });
  }

  /** For another input. */
  forgetSlices(): void {
    this.slices.clear();
    this.change({ axis: null, slice: null });
  }

  showAxis(axis: number): void {
    const { scene } = this;
    if (scene instanceof Slice) this.slices.set(scene.axis, this.chosen.slice);
    this.change({ axis, slice: this.slices.get(axis) ?? null, zoom: DEFAULT_DISPLAY.zoom });
  }

  point(cursor: [number, number] | null): void {
    this.cursor = cursor && [clamp(cursor[0], 0, 0.9999), clamp(cursor[1], 0, 0.9999)];
    this.onChange();
  }

  /** Whether there are objects to choose among, and a kernel to explain them. */
  get hasObjects(): boolean {
    const { live, gone, view } = this.source;
    return live && !gone && Boolean(view.result?.region);
  }

  /** Explains the object under the crosshair. */
  pick(): void {
    const pixel = this.cursor && this.scene?.pixel(this.cursor);
    if (!pixel) return;
    this.say("");
    this.source.request("pick", { pixel }).catch((error: Error) => this.say(error.message));
  }

  panTo(left: number, top: number, size = this.display.zoom[2]): void {
    const lowest = this.source.view.result?.signal ? 0 : 1 - size;
    this.change({ zoom: [clamp(left, 0, 1 - size), clamp(top, 0, lowest), size] });
  }

  /** Keeps the point under the cursor, or else the centre, where it is. */
  zoomBy(factor: number): void {
    const [left, top, size] = this.display.zoom;
    const [x, y] = this.cursor ?? [left + size / 2, top + size / 2];
    const { signal } = this.source.view.result ?? {};
    const smallest = signal ? clamp((FEWEST_SAMPLES * signal.step) / signal.length, 1e-3, 1) : SMALLEST_ZOOM;
    const next = clamp(size / factor, smallest, 1);
    this.panTo(x - ((x - left) * next) / size, y - ((y - top) * next) / size, next);
  }
}
