/** Reads a volume's arrays as xai_widgets/export/screen_arrays.py packs them, and cuts slices from them. */

export const AXES = ["depth", "height", "width"];

export type Triple = [number, number, number];
type Values = Float32Array | Uint8Array;

/** The peak as a float32, then signed square roots of its shares as int16. */
export function unpackMap(buffer: ArrayBuffer): Float32Array {
  const unit = new DataView(buffer).getFloat32(0, true) / 32767 ** 2;
  const values = new Float32Array(new Int16Array(buffer, 4));
  return values.map((root) => unit * root * Math.abs(root));
}

export function unpackBits(buffer: ArrayBuffer): Uint8Array {
  const bytes = new Uint8Array(buffer);
  return new Uint8Array(8 * bytes.length).map((_, at) => ((bytes[at >> 3] ?? 0) >> (7 - (at & 7))) & 1);
}

/** What is left of three, for the rows and the columns of a slice along `axis`. */
export function across(three: Triple, axis: number): [number, number] {
  return three.filter((_, other) => other !== axis) as [number, number];
}

export function sliceOf<T extends Values>(values: T, grid: Triple, axis: number, index: number): T {
  const strides: Triple = [grid[1] * grid[2], grid[2], 1];
  const [[height, width], [down, right]] = [across(grid, axis), across(strides, axis)];
  const first = index * (strides[axis] ?? 0);
  const slice = values.slice(0, height * width) as T;
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) slice[y * width + x] = values[first + y * down + x * right] ?? 0;
  }
  return slice;
}

/** `weights` holds those along each axis in turn. */
export function along(weights: Float32Array, shape: Triple, axis: number): Float32Array {
  const first = shape.slice(0, axis).reduce((sum, side) => sum + side, 0);
  return weights.subarray(first, first + (shape[axis] ?? 0));
}

export function strongest(weights: Float32Array): number {
  return weights.reduce((best, weight, at) => (weight > (weights[best] ?? 0) ? at : best), 0);
}
