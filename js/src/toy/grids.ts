/** The 3×3 grids. */

import { h, share } from "../dom";
import { numberBox } from "../numberBox";
import { clamp, stepped } from "../numbers";
import { fixed } from "./sums";

const CHANGED = 1e-6;
const NOISE = { least: -0.5, most: 0.5, step: 0.05, clamps: true };
const PIXELS_A_STEP = 8;
const PLACES = ["top", "middle", "bottom"].flatMap((row) =>
  ["left", "centre", "right"].map((column) => `${row} ${column}`),
);

/** `limit` is the value that gets the full colour; without it the values are grey levels. */
function shade(value: number, limit?: number): string {
  if (limit === undefined) {
    return `background: hsl(0 0% ${share(value)}); color: ${value < 0.47 ? "#fff" : "#000"}`;
  }
  const colour = value < 0 ? "var(--xai-series-0)" : "var(--xai-series-1)";
  return `background: color-mix(in srgb, ${colour} ${share((0.5 * Math.abs(value)) / (limit || 1))}, var(--xai-surface))`;
}

function framed(caption: string, cells: HTMLElement[]): HTMLElement {
  return h("figure", {}, h("figcaption", {}, caption), h("div", { class: "xai-nine" }, ...cells));
}

export function grid(
  caption: string,
  values: number[],
  options: { limit?: number; before?: number[]; digits?: number } = {},
) {
  const cells = values.map((value, index) => {
    const changed = Math.abs(value - (options.before?.[index] ?? value)) > CHANGED;
    const mark = changed && h("span", { class: "xai-unseen" }, " (changed)");
    return h(
      "div",
      { class: changed ? "xai-changed" : null, style: shade(value, options.limit), title: fixed(value, 2, 6) },
      fixed(value, options.digits ?? 2, 4),
      mark,
    );
  });
  return framed(caption, cells);
}

/** A number box that can also be dragged up and down. */
function noiseCell(place: string, onEdit: (value: number) => void) {
  const { element, input, show } = numberBox({ ...NOISE, boxLabel: `Noise, ${place}` }, (value) => {
    inUse = value;
    onEdit(value);
  });
  let inUse = 0;
  let startY: number | null = null;
  let dragged: number | null = null;
  input.addEventListener("pointerdown", (event) => {
    startY = event.clientY;
  });
  input.addEventListener("pointermove", (event) => {
    if (startY === null || !event.buttons || input.disabled) return;
    const steps = Math.trunc((startY - event.clientY) / PIXELS_A_STEP);
    if (!steps && dragged === null) return;
    input.setPointerCapture(event.pointerId);
    dragged = clamp(stepped(inUse, 1, steps * NOISE.step), NOISE.least, NOISE.most);
    show(dragged);
  });
  for (const ending of ["pointerup", "pointercancel"]) {
    input.addEventListener(ending, () => {
      if (dragged !== null && dragged !== inUse) onEdit(dragged);
      inUse = dragged ?? inUse;
      startY = dragged = null;
    });
  }
  return {
    element,
    show(value: number) {
      inUse = value;
      if (dragged === null) show(value);
      input.style.cssText = shade(value, NOISE.most);
      input.classList.toggle("xai-changed", value !== 0);
    },
  };
}

/** An edit names its cell alone, so that it cannot undo a preset or a draw that is still on its way. */
export function noiseGrid(onEdit: (index: number, value: number) => void) {
  const cells = PLACES.map((place, index) => noiseCell(place, (value) => onEdit(index, value)));
  return {
    element: framed(
      "Noise I (edit me)",
      cells.map(({ element }) => element),
    ),
    show(values: number[]) {
      for (const [index, cell] of cells.entries()) cell.show(values[index] ?? 0);
    },
  };
}
