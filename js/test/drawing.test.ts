import assert from "node:assert/strict";
import { test } from "node:test";
import { axisFor, labelsOf, ticksOf } from "../src/chart";
import { stored } from "../src/connection";
import { short } from "../src/dom";
import { cardsPerRow } from "../src/explorer/board";
import { matchingClasses } from "../src/explorer/classPicker";
import { DEFAULT_DISPLAY, Stage } from "../src/explorer/stage";
import { limitOf } from "../src/paint";
import type { ExplorerView } from "../src/types";

test("an axis holds zero and every value, with round ticks", () => {
  const axis = axisFor("gain", [-1.2, null, 3.9]);
  assert.ok(axis.low < -1.2 && axis.high > 3.9);
  assert.deepEqual(ticksOf(axis, 4), [0, 2, 4]);
  assert.deepEqual([axisFor("", []).low, axisFor("", []).high], [0, 1]);
});

test("an axis has two ticks or more, with short and different labels, at any scale", () => {
  for (let size = 1.3e-12; size < 1e12; size *= 1.37) {
    for (const low of [0, -0.4, -1]) {
      const axis = axisFor("drop", [low * size, (low + 1) * size]);
      const [texts] = labelsOf(axis, ticksOf(axis, 3.6));
      assert.ok(texts.length >= 2 && new Set(texts).size === texts.length, `${texts}`);
      assert.ok(Math.max(...texts.map((text) => text.length)) <= 6, `${texts}`);
    }
  }
  assert.deepEqual(labelsOf(axisFor("drop", []), [-2e-5, 0, 2e-5]), [["−2", "0", "2"], "drop (×10⁻⁵)"]);
});

test("colours saturate at the percentile, or at the peak of a sparse map", () => {
  const ramp = Float32Array.from({ length: 101 }, (_, index) => -index);
  assert.equal(limitOf(ramp, { ...DEFAULT_DISPLAY, clip: 90 }), 90);
  assert.equal(limitOf(ramp, { ...DEFAULT_DISPLAY, mode: "positive" }), 0);
  assert.equal(limitOf(Float32Array.of(...Array(500).fill(0), 7), DEFAULT_DISPLAY), 7);
});

test("zooming keeps the point under the cursor, and stays inside the picture", () => {
  const stage = new Stage(stored({} as ExplorerView, {}));
  stage.point([0.5, 0.25]);
  stage.zoomBy(2);
  assert.deepEqual(stage.display.zoom, [0.25, 0.125, 0.5]);
  stage.panTo(0.9, -1);
  assert.deepEqual(stage.display.zoom, [0.5, 0, 0.5]);
  stage.zoomBy(0.01);
  assert.deepEqual(stage.display.zoom, [0, 0, 1]);
});

test("cards fill even rows", () => {
  assert.deepEqual([cardsPerRow(3, 900), cardsPerRow(8, 1100), cardsPerRow(8, 570), cardsPerRow(3, 100)], [3, 4, 3, 1]);
});

test("classes are found by name, beginning, part and index, in that order", () => {
  const labels = ["tiger cat", "Catamaran", "dog", "cat"];
  assert.deepEqual(matchingClasses(labels, " CAT "), [3, 1, 0]);
  assert.deepEqual(matchingClasses(labels, "2"), [2]);
});

test("short numbers have a true minus, and an exponent only at the extremes", () => {
  assert.deepEqual([short(-0.0456), short(1234), short(-2e-5), short(0)], ["−0.046", "1200", "−2.0e−5", "0"]);
});
