/** Brings a signal's rows down to the screen's columns, by the same rules as xai_widgets/export/scene.py. */

export const MOST_COLUMNS = 800;
const LANE_MARGIN = 0.08;

/** The part of each row that is in sight: `count` values from `first`, and `step` of them to a column. */
export interface Stretch {
  length: number;
  first: number;
  count: number;
  step: number;
  columns: number;
}

export function stretchOf(length: number, left: number, size: number, columns = MOST_COLUMNS): Stretch {
  const count = Math.max(1, Math.round(size * length));
  const step = Math.ceil(count / columns);
  const first = Math.min(Math.round(left * length), length - count);
  return { length, first, count, step, columns: Math.ceil(count / step) };
}

/** The places in `values` of a column's lowest and highest. */
function extremes(values: ArrayLike<number>, stretch: Stretch, row: number, column: number): [number, number] {
  const start = row * stretch.length + stretch.first;
  const [from, to] = [start + column * stretch.step, start + Math.min(stretch.count, (column + 1) * stretch.step)];
  let [low, high] = [from, from];
  for (let at = from; at < to; at++) {
    if ((values[at] ?? 0) < (values[low] ?? 0)) low = at;
    if ((values[at] ?? 0) > (values[high] ?? 0)) high = at;
  }
  return [low, high];
}

/** For each row and column, the value farthest from zero. A mean would lose a narrow peak. */
export function peaksOf(values: ArrayLike<number>, rows: number, stretch: Stretch): Float32Array {
  return new Float32Array(rows * stretch.columns).map((_, at) => {
    const [low, high] = extremes(values, stretch, Math.floor(at / stretch.columns), at % stretch.columns);
    return -(values[low] ?? 0) > (values[high] ?? 0) ? (values[low] ?? 0) : (values[high] ?? 0);
  });
}

/** An SVG path, in which a sample is 1 wide and a lane 1000 high. `levels` run from 0 to 1. */
export function tracesOf(levels: Float32Array, rows: number, stretch: Stretch): string {
  let path = "";
  for (let row = 0; row < rows; row++) {
    path += "M";
    for (let column = 0; column < stretch.columns; column++) {
      for (const at of new Set(extremes(levels, stretch, row, column).sort((a, b) => a - b))) {
        const down = row + 0.5 + (1 - 2 * LANE_MARGIN) * (0.5 - (levels[at] ?? 0));
        path += `${at - row * stretch.length - stretch.first + 0.5} ${Math.round(1000 * down)} `;
      }
    }
  }
  return path;
}
