import assert from "node:assert/strict";
import { test } from "node:test";
import { stored } from "../src/connection";
import { edgesOf } from "../src/explorer/outline";
import { Slice } from "../src/explorer/scene";
import { Stage } from "../src/explorer/stage";
import { peaksOf, stretchOf, tracesOf } from "../src/signals";
import type { ExplorerView, ResultView } from "../src/types";
import { sliceOf, unpackBits, unpackMap } from "../src/volumes";

function stageOf(result: Partial<ResultView>, arrays: Record<string, Uint8Array | Float32Array>): Stage {
  const texts = Object.entries({ colours: new Uint8Array(1536), ...arrays }).map(([id, { buffer }]) => [
    id,
    Buffer.from(buffer).toString("base64"),
  ]);
  const view = { result: { colours: "colours", size: [1, 1], methods: [], ...result } } as ExplorerView;
  return new Stage(stored(view, Object.fromEntries(texts)));
}

/** 2×3×4 voxels, each of which holds its own indices as digits. */
const DIGITS = Uint8Array.from({ length: 24 }, (_, at) => 100 * Math.floor(at / 12) + 10 * ((at >> 2) % 3) + (at % 4));

function volumeStage(shape: [number, number, number] = [2, 3, 4], block: [number, number, number] = [1, 1, 1]) {
  const methods = ["a", "b"].map((name) => ({ name, weights: name })) as ResultView["methods"];
  return stageOf(
    {
      picture: { blob: "input", width: 4, height: 3 },
      volume: { shape, block, spacing: [5, 1, 0.5], axis: 0 },
      methods,
      leading: "a",
    },
    { input: DIGITS, a: Float32Array.of(0, 1, 0, 0, 1, 0, 0, 0, 1), b: Float32Array.of(1, 0, 0, 1, 0, 1, 0, 0, 0) },
  );
}

function placeOf({ scene }: Stage): [number, number] {
  assert.ok(scene instanceof Slice);
  return [scene.axis, scene.index];
}

test("a slice along each axis keeps the other two in their order", () => {
  assert.deepEqual([...sliceOf(DIGITS, [2, 3, 4], 0, 1)].slice(3, 6), [103, 110, 111]);
  assert.deepEqual([...sliceOf(DIGITS, [2, 3, 4], 1, 2)], [20, 21, 22, 23, 120, 121, 122, 123]);
  assert.deepEqual([...sliceOf(DIGITS, [2, 3, 4], 2, 3)], [3, 13, 23, 103, 113, 123]);
});

test("maps and masks are unpacked", () => {
  const packed = Uint8Array.of(
    ...new Uint8Array(Float32Array.of(8).buffer),
    ...new Uint8Array(Int16Array.of(32767, -16384, 0).buffer),
  );
  assert.deepEqual(
    Array.from(unpackMap(packed.buffer), (value) => value.toFixed(3)),
    ["8.000", "-2.000", "0.000"],
  );
  assert.deepEqual([...unpackBits(Uint8Array.of(0b10000011).buffer)], [1, 0, 0, 0, 0, 0, 1, 1]);
});

test("the slice follows the leading map until the user chooses one, and each axis keeps its own", () => {
  const stage = volumeStage();
  const lead = (leading: string) => Object.assign(stage.source.view.result ?? {}, { leading });
  assert.deepEqual(placeOf(stage), [0, 1]);
  lead("b");
  assert.deepEqual(placeOf(stage), [0, 0]);
  stage.showSlice(0);
  lead("a");
  assert.deepEqual(placeOf(stage), [0, 0]);
  stage.showAxis(2);
  assert.deepEqual(placeOf(stage), [2, 3]);
  stage.showAxis(0);
  assert.deepEqual(placeOf(stage), [0, 0]);
  stage.showSlice(null);
  assert.deepEqual(placeOf(stage), [0, 1]);
  stage.showSlice(7);
  assert.deepEqual(placeOf(stage), [0, 1]);
});

test("spacing sets a slice's aspect, and a thinned volume is counted in the input's voxels", () => {
  const stage = volumeStage([6, 3, 8], [3, 1, 2]);
  stage.showSlice(4);
  assert.equal(stage.scene?.aspect, 4 / 3);
  assert.deepEqual([...(stage.scene?.backdrop()?.pixels.slice(0, 6) ?? [])], [100, 100, 100, 101, 101, 101]);
  stage.showAxis(1);
  stage.showSlice(2);
  assert.equal(stage.scene?.aspect, 4 / 30);
  assert.equal(stage.scene?.place([0.9, 0.5]), "[3, 2, 7]");
});

test("a mask's edge runs around it, also at the border", () => {
  const sides = [0.5, 0, 1, 0, 0.5, 0, 0.5, 1, 1, 0, 1, 1, 0.5, 1, 1, 1];
  assert.deepEqual([...edgesOf([0, 1], 2, 1)], sides);
});

test("a peak of one sample survives in the map and in the trace, at any zoom", () => {
  const rows = new Float32Array(2 * 5003).fill(0.5);
  rows[5003 + 2501] = -1;
  for (const size of [1, 0.37, 0.01]) {
    const stretch = stretchOf(5003, (1 - size) / 2, size);
    const column = stretch.columns + Math.floor((2501 - stretch.first) / stretch.step);
    assert.ok(stretch.columns <= 800);
    assert.equal(peaksOf(rows, 2, stretch).indexOf(-1), column);
    assert.ok(tracesOf(rows, 2, stretch).includes(` ${2501.5 - stretch.first} 2760 `));
  }
});

test("scrubbing the removal panel fills the cells up to the step", () => {
  const arrays = {
    input: Uint8Array.of(1, 2, 3, 4, 5, 6),
    fill: new Uint8Array(6).fill(9),
    order: Uint8Array.of(2, 1),
  };
  const { scene } = stageOf({ picture: { blob: "input", width: 2, height: 1 } }, arrays);
  const left = (isFilled: (order: number) => boolean) => [
    ...(scene?.without({ fill: "fill", order: "order", isFilled })?.pixels ?? []),
  ];
  assert.deepEqual(
    [left((order) => order <= 0), left((order) => order <= 1), left((order) => order > 1)],
    [
      [1, 2, 3, 4, 5, 6],
      [1, 2, 3, 9, 9, 9],
      [9, 9, 9, 4, 5, 6],
    ],
  );
});

test("a signal loses a removed stretch in every channel", () => {
  const arrays = {
    input: Float32Array.of(1, 1, 0, 0),
    fill: new Float32Array(4).fill(0.5),
    order: Uint8Array.of(2, 1),
  };
  const picture = { blob: "input", width: 2, height: 2 };
  const { scene } = stageOf({ picture, signal: { channels: 2, length: 2, step: 1 } }, arrays);
  const still = scene?.without({ fill: "fill", order: "order", isFilled: (order) => order <= 1 });
  assert.deepEqual(still?.traces, ["M0.5 80 1.5 500 M0.5 1920 1.5 1500 ", "0 0 2 2000"]);
});
