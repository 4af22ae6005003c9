/** The 3×3 grids. */

import { h, share } from "../dom";

const CHANGED = 1e-6;
const PLACES = ["top", "middle", "bottom"].flatMap((row) =>
  ["left", "centre", "right"].map((column) => `${row} ${column}`),
);

export function fixed(value: number, digits = 2): string {
  return (Math.abs(value) < 0.5 * 10 ** -digits ? 0 : value).toFixed(digits).replace("-", "−");
}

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
      { class: changed ? "xai-changed" : null, style: shade(value, options.limit) },
      fixed(value, options.digits),
      mark,
    );
  });
  return framed(caption, cells);
}

export function noiseGrid(onEdit: (noise: number[][]) => void) {
  const boxes = PLACES.map((place) =>
    h("input", { type: "number", min: -0.5, max: 0.5, step: 0.05, "aria-label": `Noise, ${place}` }),
  );
  const commit = () => {
    const values = boxes.map((box) => Math.max(-0.5, Math.min(0.5, box.valueAsNumber || 0)));
    onEdit([0, 3, 6].map((first) => values.slice(first, first + 3)));
  };
  let editing: HTMLInputElement | null = null;
  for (const box of boxes) {
    let start: [number, number] | null = null;
    box.addEventListener("input", () => {
      editing = box;
    });
    box.addEventListener("change", () => {
      editing = null;
      commit();
    });
    box.addEventListener("pointerdown", (event) => {
      start = [event.clientY, box.valueAsNumber || 0];
    });
    box.addEventListener("pointermove", (event) => {
      const steps = start && event.buttons ? Math.trunc((start[0] - event.clientY) / 8) : 0;
      if (!start || (!steps && editing !== box)) return;
      box.setPointerCapture(event.pointerId);
      editing = box;
      box.value = String(Math.max(-0.5, Math.min(0.5, Number((start[1] + 0.05 * steps).toFixed(2)))));
    });
    box.addEventListener("pointerup", () => {
      if (editing === box && start && box.valueAsNumber !== start[1]) box.dispatchEvent(new Event("change"));
      start = null;
    });
  }
  return {
    element: framed("Noise I (edit me)", boxes),
    show(values: number[]) {
      boxes.forEach((box, index) => {
        const value = Number((values[index] ?? 0).toFixed(4));
        if (box !== editing) box.value = String(value);
        box.style.cssText = shade(value, 0.5);
        box.classList.toggle("xai-changed", value !== 0);
      });
    },
  };
}
