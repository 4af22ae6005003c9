import assert from "node:assert/strict";
import { test } from "node:test";
import { isForHost } from "../src/host";
import { exact, read, stepped } from "../src/numbers";
import { holding } from "../src/toy/sums";

const SCALE = { least: 0, most: 1e12 };
const COUNT = { least: 1, most: 100_000, whole: true };
const NOISE = { least: -0.5, most: 0.5, clamps: true };

test("numbers are read as people type and paste them", () => {
  const typed = { "0,05": 0.05, " .5 ": 0.5, "1e-3": 0.001, "1E−3": 0.001, "０．２": 0.2, "+2,": 2, "0,125": 0.125 };
  for (const [text, value] of Object.entries(typed)) assert.deepEqual(read(text, SCALE), { value }, text);
  for (const text of ["−0.2", "–0,2", "-.2"]) assert.deepEqual(read(text, NOISE), { value: -0.2 }, text);
  for (const text of ["1,000", "1 000", "1e3"]) assert.deepEqual(read(text, COUNT), { value: 1000 }, text);
});

test("what is unreadable, ambiguous or out of range gives a reason and no value", () => {
  const refused = { "": /Type a number/, "0x10": /not a number/, "1.2.3": /not a number/, "1,500": /either/ };
  for (const [text, reason] of Object.entries({ ...refused, "-1": /least is 0/, "1e999": /most is 1e12/ })) {
    assert.equal(read(text, SCALE).value, undefined, text);
    assert.match(read(text, SCALE).complaint ?? "", reason);
  }
  assert.deepEqual(read("2,5", COUNT), { complaint: "Type a whole number." });
  assert.match(read("1.000", COUNT).complaint ?? "", /either/);
  assert.deepEqual(read("-3", NOISE), { value: -0.5, complaint: "The least is −0.5, so that is used." });
});

test("every printed value reads back as itself", () => {
  for (const value of [-0.125, 1e-7, 0.1 + 0.2, -1e-12]) assert.deepEqual(read(exact(value), NOISE), { value });
});

test("an arrow key's step suits the value", () => {
  const log = (value: number, direction: 1 | -1) => stepped(value, direction, 0.001, true);
  assert.deepEqual([log(0.03, 1), log(0.09, 1), log(0.1, -1), log(0.1, 1), log(0, 1)], [0.04, 0.1, 0.09, 0.2, 0.001]);
  assert.deepEqual([stepped(0.1, 1, 0.05), stepped(0.05, -1, 0.05)], [0.15, 0]);
});

test("a sum gets the digits that it needs to hold by hand", () => {
  const ratio = ([a = 0, b = 0]: number[]) => a / b;
  assert.deepEqual(holding([0.125, 2], ratio, "0.0625"), { texts: ["0.125", "2.000"], sign: "=" });
  assert.deepEqual(holding([0.00123456, 2], ratio, "6.17e−4"), { texts: ["0.001235", "2.000"], sign: "=" });
  assert.equal(holding([1, 2], ratio, "0.6").sign, "≈");
});

test("commands reach the host, and typing and editing stay in the view", () => {
  const press = (key: string, held = {}) => isForHost({ key, ctrlKey: false, metaKey: false, altKey: false, ...held });
  assert.ok(press("s", { ctrlKey: true }) && press("s", { metaKey: true }) && press("F1"));
  assert.ok(!press("b") && !press("z", { ctrlKey: true }) && !press("@", { ctrlKey: true, altKey: true }));
});
