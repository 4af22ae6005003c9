/** A signal's traces, and the numbers of its channels and samples. */

import { ticksOf } from "../chart";
import { h, share, svg } from "../dom";
import type { Still, Traces } from "./scene";

const MOST_NAMES = 32;

export function tracesOn(still: Still | undefined): SVGElement | undefined {
  if (!still?.traces) return undefined;
  const [d, viewBox] = still.traces;
  const frame = { class: "xai-traces", viewBox, preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", frame, svg("path", { d }));
}

export function laneNumbers({ signal: { channels, length }, window: [left, , size] }: Traces): HTMLElement[] {
  const every = Math.ceil(channels / MOST_NAMES);
  const names = Array.from({ length: Math.ceil(channels / every) }, (_, at) =>
    h("span", { style: `top: ${share((at * every + 0.5) / channels)}` }, String(at * every)),
  );
  const [low, high] = [left * length, (left + size) * length];
  const samples = ticksOf({ label: "", low, high }, 10)
    .filter((sample) => Number.isInteger(sample) && sample < high - 0.02 * (high - low))
    .map((sample) => h("span", { style: `left: ${share((sample + 0.5 - low) / (high - low))}` }, String(sample)));
  return [h("div", { class: "xai-channels" }, ...names), h("div", { class: "xai-samples" }, ...samples)];
}
