import assert from "node:assert/strict";
import { test } from "node:test";
import { pathOf } from "../src/explorer/outline";
import {
  adviceOn,
  findingOf,
  isBusy,
  isOutdated,
  methodsOf,
  stateOf,
  stretchOn,
  timeInWords,
} from "../src/explorer/states";
import { countInWords } from "../src/study/audit";
import { sortedBy } from "../src/study/table";
import type { Cell, ExplorerView } from "../src/types";
import { verdictLook } from "../src/verdicts";

const viewWith = (parts: object) => ({ state: "done", settings: { methods: ["a", "b"] }, ...parts }) as ExplorerView;
const cellWith = (parts: Partial<Cell>) => ({ value: null, reason: null, done: 0, wanted: 10, ...parts }) as Cell;

test("only a setting that a metric depends on dims it, acknowledged or not", () => {
  const removal = { ignores: ["noise_std", "radius"] };
  assert.equal(isOutdated(removal, { view: viewWith({ changed: ["radius"] }), edits: { noise_std: 1 } }), false);
  assert.equal(isOutdated(removal, { view: viewWith({ changed: ["image"] }), edits: {} }), true);
  assert.equal(isOutdated(removal, { view: viewWith({ changed: [] }), edits: { baseline: "blur" } }), true);
});

test("the advice points to the search until there is one, whose answer goes when its settings change", () => {
  const result = { advice: "No map can be recommended. Next, try other methods." };
  const finding = { headline: null, text: "None.", running: false, dependsOn: ["fill"] };
  const advice = (parts: object, edits = {}) => adviceOn({ view: viewWith({ result, ...parts }), edits }).advice;
  assert.equal(advice({}), result.advice);
  assert.match(advice({ needsOtherMaps: true }) ?? "", /^No map can be recommended. Next, press “Find a better/);
  assert.equal(advice({ needsOtherMaps: true, finding }), result.advice);
  assert.equal(findingOf({ view: viewWith({ finding }), edits: { radius: 1 } }), finding);
  assert.equal(findingOf({ view: viewWith({ finding }), edits: { fill: "blur" } }), undefined);
  assert.equal(isBusy(viewWith({ finding: { ...finding, running: true } })), true);
});

test("a second edit of the methods builds on the first", () => {
  assert.deepEqual(methodsOf({ view: viewWith({}), edits: {} }), ["a", "b"]);
  assert.deepEqual(methodsOf({ view: viewWith({}), edits: { methods: ["b"] } }), ["b"]);
});

test("a cell's state follows from its fields", () => {
  const cells = [
    undefined,
    cellWith({}),
    cellWith({ value: 0, done: 3 }),
    cellWith({ done: 10 }),
    cellWith({ reason: "x" }),
  ];
  assert.deepEqual(
    cells.map((cell) => stateOf(cell, false)),
    ["awaited", "awaited", "partial", "done", "failed"],
  );
  assert.equal(stateOf(cellWith({}), true), "done");
});

test("a pending verdict is known by its state, whatever its words", () => {
  const pending = { state: "pending" as const, best: null, text: "Anything." };
  assert.deepEqual(verdictLook(pending, "Before.", false, true), { text: "Before.", dimmed: true });
  assert.deepEqual(verdictLook(pending, "", false, false), { text: "Anything.", dimmed: false });
  const open = { state: "open" as const, best: null, text: "No verdict yet" };
  assert.deepEqual(verdictLook(open, "Before.", false, true), { text: open.text, dimmed: false });
});

test("a negative value's bar runs left from zero, and an interval is cut at the ends", () => {
  const bar = { low: -1, high: 3, marks: [] };
  assert.deepEqual(stretchOn(bar, 0, 2), [0.25, 0.5]);
  assert.deepEqual(stretchOn(bar, 0, -0.5), [0.125, 0.125]);
  assert.deepEqual(stretchOn(bar, -9, 9), [0, 1]);
});

test("the kernel is busy while an open panel is due", () => {
  const panels = { sweep: { done: true, stale: false }, draws: { done: true, stale: true } };
  assert.equal(isBusy(viewWith({ panels, open: ["sweep"] })), false);
  assert.equal(isBusy(viewWith({ panels, open: ["draws"] })), true);
  assert.equal(isBusy(viewWith({ panels, open: ["removal"] })), true);
});

test("an outline's segments become one path", () => {
  assert.equal(pathOf(Float32Array.of(0, 0.5, 1, 0.5, 0.1, 0, 0.1, 1)), "M0 0.5L1 0.5M0.1 0L0.1 1");
});

test("a study's column is sorted worst first, and its count says what is left out", () => {
  assert.deepEqual(sortedBy({ key: "a", better: "higher" }), { sort: "a", descending: false });
  assert.deepEqual(sortedBy({ key: "a", better: "lower" }), { sort: "a", descending: true });
  assert.deepEqual([countInWords(12, 1200), countInWords(1, 1)], ["12 of 1,200 images", "1 image"]);
});

test("the time left is as coarse as it is uncertain", () => {
  assert.deepEqual([1.2, 23, 58, 200, 9000].map(timeInWords), ["2 s", "25 s", "1 min", "3 min", "3 h"]);
});
