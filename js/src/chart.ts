/** Small SVG charts. Each series has a marker of its own, so that colour never carries meaning alone. */

import { h, short, svg } from "./dom";
import type { Named } from "./types";

export interface Axis {
  label: string;
  low: number;
  high: number;
  log?: boolean;
  ticks?: number[];
  format?: (value: number) => string;
}

const DIGIT_WIDTH = 7; // in a wide font, at 11 px
const SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹";
const MARKERS = [
  "M-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0-6.4 0",
  "M-3-3h6v6h-6z",
  "M0-4l4 7h-8z",
  "M0-4l4 4l-4 4l-4-4z",
  "M0 4l4-7h-8z",
  "M-4 0l7-4v8z",
  "M4 0l-7-4v8z",
  "M-1.3-4h2.6v2.7h2.7v2.6h-2.7v2.7h-2.6v-2.7h-2.7v-2.6h2.7z",
];

export const seriesColour = (series: number) => `var(--xai-series-${series % MARKERS.length})`;
export const asPercent = (value: number) => `${short(100 * value)}%`;

function marker(series: number, x: number, y: number) {
  return svg("path", {
    d: MARKERS[series % MARKERS.length],
    transform: `translate(${x} ${y})`,
    fill: seriesColour(series),
  });
}

export function legend(methods: Named[], ...more: HTMLElement[]): HTMLElement {
  const key = (series: number) => svg("svg", { width: 12, height: 12, "aria-hidden": "true" }, marker(series, 6, 6));
  return h(
    "div",
    { class: "xai-legend" },
    ...methods.map(({ title }, series) => h("span", {}, key(series), title)),
    ...more,
  );
}

/** An axis that holds the values, and as a rule zero, with a little room. */
export function axisFor(label: string, values: (number | null)[], format?: Axis["format"], withZero = true): Axis {
  const known = values.filter((value) => value !== null);
  if (withZero || !known.length) known.push(0);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const room = 0.07 * (high - low) || 1;
  return { label, low: low ? low - room : 0, high: high + room, format };
}

export function ticksOf(axis: Axis, most: number): number[] {
  if (axis.ticks) return axis.ticks;
  const rough = (axis.high - axis.low) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(axis.low / step);
  const count = Math.floor(axis.high / step) - first + 1;
  return count < 2 && axis.high > axis.low
    ? ticksOf(axis, 2 * most)
    : Array.from({ length: count }, (_, index) => (first + index) * step);
}

/** The ticks in words, and the axis's label. Tiny or huge numbers leave their power of ten to the label. */
export function labelsOf(axis: Axis, ticks: number[]): [string[], string] {
  if (axis.format || axis.ticks) return [ticks.map((tick) => (axis.format ?? short)(tick)), axis.label];
  const power = Math.floor(Math.log10(Math.max(...ticks.map(Math.abs))) + 1e-9);
  if (power >= -2 && power < 4) return [ticks.map((tick) => short(tick, 6)), axis.label];
  const raised = String(power).replace(/./g, (sign) => SUPERSCRIPTS[Number(sign)] ?? "⁻");
  return [ticks.map((tick) => short(tick / 10 ** power, 6)), `${axis.label} (×10${raised})`];
}

export class Chart {
  readonly element: SVGSVGElement;
  private readonly box: { left: number; right: number; top: number; bottom: number };

  constructor(
    description: string,
    private readonly across: Axis,
    private readonly up: Axis,
    width = 420,
    height = 230,
  ) {
    const ys = ticksOf(up, height / 45);
    const [yTexts, yLabel] = labelsOf(up, ys);
    // The ticks stand between the axis and its label, so long ones move the axis.
    const left = Math.max(54, 22 + DIGIT_WIDTH * Math.max(...yTexts.map((text) => text.length)));
    const box = { left, right: width - 18, top: 8, bottom: height - 36 };
    this.box = box;
    this.element = svg("svg", {
      class: "xai-chart",
      viewBox: `0 0 ${width} ${height}`,
      role: "group",
      "aria-label": description,
    });
    this.element.style.maxWidth = `${width * 1.15}px`;
    const xs = ticksOf(across, (box.right - box.left) / 50);
    const [xTexts, xLabel] = labelsOf(across, xs);
    ys.forEach((tick, place) => {
      this.add(svg("path", { class: "xai-grid-line", d: `M${box.left} ${this.y(tick)}H${box.right}` }));
      this.text(box.left - 5, this.y(tick) + 3.5, yTexts[place] ?? "", "end");
    });
    xs.forEach((tick, place) => {
      this.add(svg("path", { class: "xai-grid-line", d: `M${this.x(tick)} ${box.top}V${box.bottom}` }));
      this.text(this.x(tick), box.bottom + 14, xTexts[place] ?? "");
    });
    this.text((box.left + box.right) / 2, height - 5, xLabel);
    this.text(-(box.top + box.bottom) / 2, 11, yLabel).setAttribute("transform", "rotate(-90)");
  }

  x(value: number): number {
    return this.box.left + (this.box.right - this.box.left) * placeOn(this.across, value);
  }

  y(value: number): number {
    return this.box.bottom - (this.box.bottom - this.box.top) * placeOn(this.up, value);
  }

  add<E extends SVGElement>(element: E): E {
    return this.element.appendChild(element);
  }

  text(x: number, y: number, text: string, anchor = "middle") {
    return this.add(svg("text", { x, y, "text-anchor": anchor }, text));
  }

  private path(points: [number, number][]): string {
    return points.map(([x, y], index) => `${index ? "L" : "M"}${this.x(x)} ${this.y(y)}`).join("");
  }

  guide(...points: [number, number][]) {
    return this.add(svg("path", { class: "xai-guide", d: this.path(points) }));
  }

  line(colour: string, points: [number, number][], width = 1.6) {
    return this.add(svg("path", { d: this.path(points), fill: "none", stroke: colour, "stroke-width": width }));
  }

  /** Rows of x, low and high. */
  band(colour: string, rows: [number, number, number][], opacity = 0.16): void {
    const outline = [...rows.map(([x, low]) => [x, low]), ...rows.toReversed().map(([x, , high]) => [x, high])];
    this.add(svg("path", { d: this.path(outline as [number, number][]), fill: colour, opacity }));
  }

  point(series: number, x: number, y: number, title: string) {
    const point = this.add(marker(series, this.x(x), this.y(y)));
    point.append(svg("title", {}, title));
    return point;
  }
}

function placeOn(axis: Axis, value: number): number {
  const scale = axis.log ? Math.log : (plain: number) => plain;
  return (scale(value) - scale(axis.low)) / (scale(axis.high) - scale(axis.low) || 1);
}
