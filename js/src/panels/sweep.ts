/** Explained against the perturbation's size, and sensitivity against the radius. */

import { asPercent, axisFor, Chart, legend, seriesColour } from "../chart";
import { h, short } from "../dom";
import type { Named, Settings, SweepPanel } from "../types";

type Rows = NonNullable<SweepPanel["rows"]>;

function curves(rows: Rows, methods: Named[], label: string, current: number, log: boolean) {
  const ticks = [...new Set(rows.map((row) => row.at_value))];
  if (!ticks.length) return null;
  const explained = rows[0]?.metric === "explained";
  const places = current > 0 ? [...ticks, current] : ticks;
  const apart = ticks.filter((tick) => tick !== current || ticks.length <= 5);
  const across = { label, low: Math.min(...places) / 1.1, high: Math.max(...places) * 1.1, log, ticks: apart };
  const heights = rows.flatMap((row) => [row.value, row.high, row.controls]);
  const up = explained ? axisFor("explained ↑", heights, asPercent) : axisFor("max-sensitivity ↓", heights);
  const chart = new Chart(`${up.label} against ${label}`, across, up);
  const level = (at: number) => rows.find((row) => row.at_value === at)?.controls ?? 0;
  chart.band(
    "var(--xai-band)",
    ticks.map((at) => [at, 0, level(at)]),
    0.5,
  );
  if (current > 0) chart.guide([current, up.low], [current, up.high]);
  methods.forEach(({ name, title }, series) => {
    const own = rows.flatMap((row) =>
      row.method === name && row.value !== null ? [{ ...row, value: row.value }] : [],
    );
    chart.band(
      seriesColour(series),
      own.map((row) => [row.at_value, row.low ?? row.value, row.high ?? row.value]),
    );
    chart.line(
      seriesColour(series),
      own.map((row) => [row.at_value, row.value]),
    );
    for (const row of own)
      chart.point(series, row.at_value, row.value, `${title} at ${row.at_value}: ${short(row.value, 3)}`);
  });
  return chart.element;
}

export function sweepPanel(rows: Rows, methods: Named[], settings: Settings): HTMLElement[] {
  const gaussian = settings.perturbation === "gaussian";
  const of = (metric: string) => rows.filter((row) => row.metric === metric);
  const [label, current] = gaussian ? ["noise std σ", settings.noise_std] : ["square size", settings.square_size];
  const charts = [
    curves(of("explained"), methods, label, current, gaussian),
    curves(of("sensitivity"), methods, "radius r", settings.radius, true),
  ];
  const help =
    "Bands: 95% intervals for explained, and the range over draws for sensitivity. Grey: the controls. Dashed: the current setting.";
  return [legend(methods), h("div", { class: "xai-charts" }, ...charts), h("p", { class: "xai-detail" }, help)];
}
