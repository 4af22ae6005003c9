/** What the screen makes of the kernel's fields: which numbers are outdated, which are to come, and where a bar lies. */

import type { Source } from "../connection";
import type { Bar, Cell, Column, ExplorerView, Finding } from "../types";

type Line = Pick<Source<ExplorerView>, "view" | "edits">;

export function hasWorkLeft(view: ExplorerView): boolean {
  const panelIsDue = (name: string) => {
    const panel = view.panels?.[name as keyof typeof view.panels];
    return !panel?.done || panel.stale;
  };
  const isUnfinished = ["working", "stopped"].includes(view.state);
  return (
    isUnfinished || (view.state === "done" && (Boolean(view.finding?.running) || (view.open ?? []).some(panelIsDue)))
  );
}

export const isBusy = (view: ExplorerView) => hasWorkLeft(view) && !view.stopped;

/** No more numbers are on their way, though some may be missing. */
export function isHalted({ view, gone, pending }: Pick<Source<ExplorerView>, "view" | "gone" | "pending">): boolean {
  return gone || (!pending && (view.state === "error" || Boolean(view.stopped)));
}

export function timeInWords(seconds: number): string {
  if (seconds < 57.5) return `${seconds < 10 ? Math.ceil(seconds) : 5 * Math.round(seconds / 5)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** Whether the metric's numbers on screen belong to other settings than the controls show. */
export function isOutdated(metric: Pick<Column, "ignores">, { view, edits }: Line): boolean {
  return [...(view.changed ?? []), ...Object.keys(edits)].some((name) => !metric.ignores.includes(name));
}

/** The methods as the user last chose them, so that a second edit builds on one that still waits. */
export function methodsOf({ view, edits }: Line): string[] {
  return (edits.methods as string[] | undefined) ?? view.settings.methods;
}

/** Unless the user has changed what it holds for, which the kernel may not know yet. */
export function findingOf({ view, edits }: Line): Finding | undefined {
  const { finding } = view;
  return finding && !finding.dependsOn.some((name) => name in edits) ? finding : undefined;
}

/** The search's news goes before the result's advice. */
export function adviceOn(line: Line) {
  const [{ result, needsOtherMaps, stopped }, finding] = [line.view, findingOf(line)];
  const advice = result?.advice;
  const pointsToFinder = Boolean(needsOtherMaps && advice && !finding);
  return {
    pointsToFinder,
    advice: pointsToFinder
      ? advice?.replace(/(.*Next, ).*/s, "$1press “Find a better method”, under the input.")
      : advice,
    headline: finding?.running && stopped ? "The search for a better method is paused." : finding?.headline,
  };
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
