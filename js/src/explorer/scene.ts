/** What the tiles show of an input and its maps: a picture, a slice or traces. See xai_widgets/export/scene.py. */

import type { Backdrop } from "../paint";
import { peaksOf, type Stretch, stretchOf, tracesOf } from "../signals";
import type { Display, ResultView, Signal, Volume } from "../types";
import { across, sliceOf, type Triple, unpackBits, unpackMap } from "../volumes";
import { edgesOf, type Outlined } from "./outline";

const REMOVED_GREY = 225;
const unpacked = new WeakMap<ArrayBuffer, Float32Array | Uint8Array>();

type Blobs = (id: string | null | undefined) => ArrayBuffer | undefined;

/** A flat picture, with any traces on it as an SVG path and its view box. */
export interface Still extends Backdrop {
  traces?: [string, string];
}

/** Which places are filled in the removal test: `order` is compared with a step. */
export interface Removed {
  fill: string;
  order: string;
  isFilled(order: number): boolean;
}

/** A picture. The others cut what is in sight of them down to one. */
export class Scene {
  /** Changes when other values come into sight. */
  key: string;
  width: number;
  height: number;
  /** Width over height. */
  aspect: number;
  /** The left, top, width and height of the visible part, as shares of the whole. */
  window: [number, number, number, number];

  constructor(
    protected readonly result: ResultView,
    protected readonly blob: Blobs,
    [left, top, size]: Display["zoom"],
  ) {
    ({ blob: this.key, width: this.width, height: this.height } = result.picture);
    this.aspect = (result.size[0] ?? 1) / (result.size[1] ?? 1);
    this.window = [left, top, size, size];
  }

  protected read<T extends Float32Array | Uint8Array>(id: Parameters<Blobs>[0], unpack: (buffer: ArrayBuffer) => T) {
    const buffer = this.blob(id);
    if (buffer && !unpacked.has(buffer)) unpacked.set(buffer, unpack(buffer));
    return buffer && (unpacked.get(buffer) as T);
  }

  floats(id: string | null | undefined): Float32Array | undefined {
    return this.read(id, (buffer) => new Float32Array(buffer));
  }

  /** All of a map that can come into sight. */
  map(id: string | null | undefined): Float32Array | undefined {
    return this.floats(id);
  }

  /** A value for each pixel of the backdrop. */
  cut(values: Float32Array | Uint8Array): Float32Array | Uint8Array {
    return values;
  }

  protected pixels(buffer: ArrayBuffer): Uint8Array {
    return new Uint8Array(buffer);
  }

  /** The input, or the altered copy of it that `id` names. */
  backdrop(id = this.result.picture.blob): Backdrop | undefined {
    const [input, colours] = [this.blob(id), this.blob(this.result.colours)];
    const { width, height } = this;
    return input && colours && { pixels: this.pixels(input), colours: new Uint8Array(colours), width, height };
  }

  /** The backdrop, with any traces. */
  still(id?: string): Still | undefined {
    return this.backdrop(id);
  }

  /** The input, with the fill in place of what is removed. */
  without({ fill, order, isFilled }: Removed): Still | undefined {
    const [input, filling, orders] = [this.backdrop(), this.backdrop(fill), this.blob(order)];
    if (!input || !filling || !orders) return undefined;
    const steps = this.cut(new Uint8Array(orders));
    const pick = (value: number, at: number) => (isFilled(steps[Math.floor(at / 3)] ?? 0) ? filling.pixels[at] : value);
    return { ...input, pixels: input.pixels.map((value, at) => pick(value, at) ?? 0) };
  }

  /** The edge of the mask or of the explained region, as shares of the backdrop. */
  outline(of: Outlined): Float32Array | undefined {
    return this.floats(this.result[of]);
  }

  valueAt(values: Float32Array, [x, y]: [number, number]): number | undefined {
    return this.cut(values)[Math.floor(y * this.height) * this.width + Math.floor(x * this.width)];
  }

  /** The cursor's index along each of the input's spatial axes. */
  pixel([x, y]: [number, number]): number[] {
    const [width = 1, height = 1] = this.result.size;
    return [Math.floor(y * height), Math.floor(x * width)];
  }

  /** Where the cursor is in the input, in words. */
  place(cursor: [number, number]): string {
    const [row, column] = this.pixel(cursor);
    return `x ${column}, y ${row}`;
  }
}

export class Slice extends Scene {
  private readonly grid: Triple;

  constructor(
    picture: ConstructorParameters<typeof Scene>,
    readonly volume: Volume,
    readonly axis: number,
    readonly index: number,
  ) {
    super(...picture);
    const { shape, block, spacing } = volume;
    this.grid = shape.map((side, at) => Math.ceil(side / (block[at] ?? 1))) as Triple;
    [this.height, this.width] = across(this.grid, axis);
    const [tall, wide] = across(shape.map((side, at) => side * (spacing[at] ?? 1)) as Triple, axis);
    this.aspect = wide / tall;
    this.key += ` ${axis} ${index}`;
  }

  get count(): number {
    return this.volume.shape[this.axis] ?? 1;
  }

  override map(id: string | null | undefined) {
    return this.read(id, unpackMap);
  }

  override cut(values: Float32Array | Uint8Array) {
    return sliceOf(values, this.grid, this.axis, Math.floor(this.index / (this.volume.block[this.axis] ?? 1)));
  }

  /** From one plane of grey, or three of colour. */
  protected override pixels(buffer: ArrayBuffer) {
    const size = this.grid[0] * this.grid[1] * this.grid[2];
    const planes = [0, 1, 2].map((c) => this.cut(new Uint8Array(buffer, (c * size) % buffer.byteLength, size)));
    const pixels = new Uint8Array(3 * this.width * this.height);
    planes.forEach((plane, c) => {
      for (let at = 0; at < plane.length; at++) pixels[3 * at + c] = plane[at] ?? 0;
    });
    return pixels;
  }

  override outline(of: Outlined) {
    const mask = this.read(this.result[of], unpackBits);
    return mask && edgesOf(this.cut(mask), this.width, this.height);
  }

  override pixel([x, y]: [number, number]) {
    const [height, width] = across(this.volume.shape, this.axis);
    return [Math.floor(y * height), Math.floor(x * width)].toSpliced(this.axis, 0, this.index);
  }

  override place(cursor: [number, number]) {
    return `[${this.pixel(cursor).join(", ")}]`;
  }
}

/** A lane for each channel. Zoom acts along the length alone, and the backdrop holds only what is in sight. */
export class Traces extends Scene {
  private readonly stretch: Stretch;

  constructor(
    picture: ConstructorParameters<typeof Scene>,
    readonly signal: Signal,
    mostColumns: number,
  ) {
    super(...picture);
    this.stretch = stretchOf(this.width, this.window[0], this.window[2], mostColumns);
    const { length, first, count, columns } = this.stretch;
    [this.width, this.aspect, this.window] = [columns, 1, [first / length, 0, count / length, 1]];
    this.key += ` ${first} ${count} ${columns}`;
  }

  override cut(values: Float32Array | Uint8Array) {
    return peaksOf(values, this.height, this.stretch);
  }

  protected override pixels() {
    return new Uint8Array(3 * this.width * this.height).fill(255);
  }

  private traces(levels: Float32Array): [string, string] {
    return [tracesOf(levels, this.height, this.stretch), `0 0 ${this.stretch.count} ${1000 * this.height}`];
  }

  override still(id = this.result.picture.blob) {
    const [paper, levels] = [this.backdrop(id), this.floats(id)];
    return paper && levels && { ...paper, traces: this.traces(levels) };
  }

  override without({ fill, order, isFilled }: Removed) {
    const [paper, levels, filling] = [this.backdrop(), this.floats(this.result.picture.blob), this.floats(fill)];
    const orders = this.blob(order);
    if (!paper || !levels || !filling || !orders) return undefined;
    const filled = new Uint8Array(orders).map((step) => Number(isFilled(step)));
    const shaded = peaksOf(filled, 1, this.stretch);
    return {
      ...paper,
      pixels: paper.pixels.map((white, at) => (shaded[Math.floor(at / 3) % this.width] ? REMOVED_GREY : white)),
      traces: this.traces(levels.map((level, at) => (filled[at % filled.length] ? (filling[at] ?? 0) : level))),
    };
  }

  override outline(of: Outlined) {
    const mask = this.read(this.result[of], unpackBits);
    return mask && edgesOf(peaksOf(mask, 1, this.stretch), this.width, 1);
  }

  override valueAt(values: Float32Array, [x, y]: [number, number]) {
    return values[Math.floor(y * this.height) * this.stretch.length + Math.floor(x * this.stretch.length)];
  }

  override pixel([x]: [number, number]) {
    return [Math.floor(x * this.signal.length)];
  }

  override place([x, y]: [number, number]) {
    return `channel ${Math.floor(y * this.height)}, sample ${Math.floor(x * this.signal.length)}`;
  }
}
