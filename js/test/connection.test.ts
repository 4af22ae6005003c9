import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import type { AnyModel } from "@anywidget/types";
import { Connection } from "../src/connection";
import type { Envelope } from "../src/types";

type Message = { type: string; client?: string; seq?: number; changes?: Record<string, number> };

/** A connection to a kernel that the test plays, on a clock that the test moves. */
function connect(context: TestContext, expectsMore = false) {
  context.mock.timers.enable({ apis: ["setTimeout", "setInterval", "Date"], now: 1e6 });
  const traits: Record<string, unknown> = { _view: { revision: 1 } };
  const handlers: Record<string, (message?: unknown) => void> = {};
  const sent: Message[] = [];
  const model = {
    get: (name: string) => traits[name],
    send: (message: Message) => sent.push(message),
    on: (event: string, handler: () => void) => Object.assign(handlers, { [event]: handler }),
  };
  const vitals = { isGone: () => false, isCutOff: () => false };
  const line = new Connection(model as unknown as AnyModel, new AbortController().signal, vitals, () => expectsMore);
  const publish = (view: Envelope) => {
    traits._view = view;
    handlers["change:_view"]?.();
  };
  const pass = (milliseconds: number) => {
    for (let gone = 0; gone < milliseconds; gone += 10) context.mock.timers.tick(10);
  };
  return { line, model, sent, traits, publish, pass, say: (message: unknown) => handlers["msg:custom"]?.(message) };
}

test("a steady drag sends at once, then at a bounded rate, and ends on its last value", (context) => {
  const { line, sent, pass } = connect(context);
  for (let radius = 1; radius <= 50; radius++) {
    line.set({ radius });
    pass(10);
  }
  const during = sent.length;
  pass(200);
  assert.ok(during >= 5 && during <= 8, `${during} messages in half a second`);
  assert.deepEqual([sent[0]?.changes, sent.at(-1)?.changes], [{ radius: 1 }, { radius: 50 }]);
});

test("changes that wait are merged, and go before any other message", (context) => {
  const { line, sent } = connect(context);
  line.set({ seed: 1 });
  line.set({ radius: 2 });
  line.set({ seed: 3 });
  line.send("export");
  assert.deepEqual(
    sent.map(({ type, seq, changes }) => [type, seq, changes]),
    [
      ["set", 1, { seed: 1 }],
      ["set", 2, { radius: 2, seed: 3 }],
      ["export", 3, undefined],
    ],
  );
});

test("input is pending until its own last number is acknowledged", (context) => {
  const { line, sent, publish, pass } = connect(context);
  line.send("draw");
  line.send("draw");
  const client = sent[0]?.client ?? "";
  publish({ revision: 2, acks: { [client]: 1, another: 9 } });
  assert.deepEqual([line.pending, line.waiting], [true, false]);
  pass(500);
  assert.equal(line.waiting, true);
  publish({ revision: 3, acks: { [client]: 2 } });
  assert.deepEqual([line.pending, line.waiting], [false, false]);
});

test("an older state never replaces a newer one", (context) => {
  const { line, publish } = connect(context);
  publish({ revision: 5, notice: "new" });
  publish({ revision: 4, notice: "old" });
  assert.equal(line.view.notice, "new");
});

test("a blob is read from an unaligned slot, and a missing one is asked for", (context) => {
  const { line, sent, traits, pass, say } = connect(context);
  const bytes = Uint8Array.of(9, ...new Uint8Array(Float32Array.of(1.5).buffer));
  traits._blob7 = { id: "here", data: new DataView(bytes.buffer, 1) };
  assert.deepEqual([...new Float32Array(line.blob("here") ?? new ArrayBuffer(0))], [1.5]);
  assert.equal(line.blob("lost"), undefined);
  pass(600);
  assert.deepEqual(sent, [{ type: "poll", revision: 1, wants: ["lost"] }]);
  say({ type: "state", view: { revision: 2, notice: "lost" }, blobs: { lost: "AQI=" } });
  assert.deepEqual([...new Uint8Array(line.blob("lost") ?? new ArrayBuffer(0))], [1, 2]);
});

for (const working of [true, false]) {
  test(`silence is ${working ? "polled while the kernel works" : "left alone when all is done"}`, (context) => {
    const { sent, pass } = connect(context, working);
    pass(3000);
    assert.equal(sent.length, Number(working));
  });
}

test("a poll names the message whose answer is overdue, so that the kernel can tell that it was lost", (context) => {
  const { line, sent, pass, say } = connect(context);
  pass(2000);
  line.send("upload");
  pass(300);
  assert.deepEqual(sent.at(-1), { type: "poll", revision: 1, wants: [] });
  say({ type: "state", view: null, blobs: {} });
  pass(1500);
  assert.deepEqual(sent.at(-1), {
    type: "poll",
    revision: 1,
    wants: [],
    awaits: { client: sent[0]?.client, seq: 1, what: "upload" },
  });
});

test("a line that throws means that the kernel is gone, and nothing waits for it", async (context) => {
  const { line, model, pass } = connect(context);
  model.send = () => assert.fail("Cannot send");
  line.set({ radius: 1 });
  const file = line.request("export", {});
  pass(300);
  assert.deepEqual([line.gone, line.pending, line.edits], [true, false, {}]);
  await assert.rejects(file, /kernel is gone/);
});

test("a view objects when the kernel stops for want of one, but not when the user has stopped it", (context) => {
  const { sent, publish } = connect(context);
  publish({ revision: 2, stopped: "asked" });
  publish({ revision: 3, stopped: "unseen" });
  assert.deepEqual(sent, [{ type: "resume" }]);
});
