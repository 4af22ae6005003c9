/** What the screen makes of the kernel's fields: which numbers are outdated, which are to come, and where a bar lies. */

import type { Source } from "../connection";
import type { Bar, Cell, Column, ExplorerView } from "../types";

type Line = Pick<Source<ExplorerView>, "view" | "edits">;

export function isBusy(view: ExplorerView): boolean {
  const panelIsDue = (name: string) => {
    const panel = view.panels?.[name as keyof typeof view.panels];
    return !panel?.done || panel.stale;
  };
  return view.state === "working" || (view.state === "done" && (view.open ?? []).some(panelIsDue));
}

/** Whether the metric's numbers on screen belong to other settings than the controls show. */
export function isOutdated(metric: Pick<Column, "ignores">, { view, edits }: Line): boolean {
  return [...(view.changed ?? []), ...Object.keys(edits)].some((name) => !metric.ignores.includes(name));
}

/** The methods as the user last chose them, so that a second edit builds on one that still waits. */
export function methodsOf({ view, edits }: Line): string[] {
  return (edits.methods as string[] | undefined) ?? view.settings.methods;
}

/** An "awaited" cell has nothing new to show yet, and a "partial" one a value from fewer draws than are wanted. */
export function stateOf(cell: Cell | undefined, finished: boolean): "awaited" | "partial" | "failed" | "done" {
  if (!cell) return "awaited";
  if (cell.reason) return "failed";
  if (finished || cell.done >= cell.wanted) return "done";
  return cell.value === null ? "awaited" : "partial";
}

/** The left end and the width, as shares of the bar, of the stretch between two values in either order. */
export function stretchOn({ low, high }: Bar, from: number, to: number): [number, number] {
  const place = (value: number) => Math.min(1, Math.max(0, (value - low) / (high - low || 1)));
  return [place(Math.min(from, to)), Math.abs(place(to) - place(from))];
}
