/** The view's end of the line to the kernel: state comes in traits, and input goes out as numbered messages. */

import type { AnyModel } from "@anywidget/types";
import { uniqueId } from "./dom";
import type { Vitals } from "./kernel";
import type { Envelope } from "./types";

const SLOTS = 48; // as in xai_widgets/widgets/base.py
const THROTTLE_MS = 80;
const PATIENCE_MS = 400;
const SILENCE_MS = 1000;
const POLL_AGAIN_MS = 10_000;

type Message = Record<string, unknown>;

export function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  const characters = atob(text);
  return new Uint8Array(characters.length).map((_, at) => characters.charCodeAt(at));
}

export interface Source<View> {
  view: View;
  /** False in an exported file. */
  live: boolean;
  /** The kernel has ended. */
  gone: boolean;
  /** Input has not been acknowledged yet. */
  pending: boolean;
  /** It has been pending for long enough to say so. */
  waiting: boolean;
  /** The settings that were changed here, and not acknowledged yet. */
  edits: Message;
  blob(id: string | null | undefined): ArrayBuffer | undefined;
  set(changes: Message): void;
  send(type: string, content?: Message): void;
  /** Sends a message that need not be acknowledged. */
  tell(type: string, content?: Message): void;
  request(type: string, content: Message): Promise<string>;
  onChange(listener: () => void): void;
}

export function stored<View>(view: View, texts: Record<string, string>): Source<View> {
  const blobs = new Map(Object.entries(texts).map(([id, text]) => [id, fromBase64(text).buffer]));
  return {
    view,
    live: false,
    gone: false,
    pending: false,
    waiting: false,
    edits: {},
    blob: (id) => blobs.get(id ?? ""),
    set() {},
    send() {},
    tell() {},
    request: () => Promise.reject(new Error("This file has no kernel.")),
    onChange: (listener) => listener(),
  };
}

export class Connection<View extends Envelope> implements Source<View> {
  view: View;
  readonly live = true;
  gone = false;
  edits: Message = {};
  private readonly client = uniqueId();
  private readonly blobs = new Map<string, ArrayBuffer>();
  private readonly replies = new Map<number, (reply: { data?: string; error?: string }) => void>();
  private listener = () => {};
  private unsent: Message | null = null;
  private resting = false;
  private sequence = 0;
  private last = { type: "", at: 0 };
  private pendingSince = 0;
  private heardAt = Date.now();
  private polledAt = 0;
  private readonly lacking = new Set<string>();
  private cutOff = false;
  private broken = false;

  /** `expectsMore` says whether the kernel is still working, so that silence is suspect. */
  constructor(
    private readonly model: AnyModel,
    signal: AbortSignal,
    private readonly vitals: Vitals,
    private readonly expectsMore: (view: View) => boolean = () => false,
  ) {
    this.view = model.get("_view");
    const onState = () => this.accept(model.get("_view"));
    const onMessage = (message: Message) => this.receive(message);
    model.on("change:_view", onState);
    model.on("msg:custom", onMessage);
    this.resumeIfUnseen();
    const timer = setInterval(() => this.tick(), 250);
    signal.addEventListener("abort", () => {
      this.tell("unseen");
      clearInterval(timer);
      model.off("change:_view", onState);
      model.off("msg:custom", onMessage);
    });
  }

  get pending(): boolean {
    return !this.gone && (this.unsent !== null || (this.view.acks?.[this.client] ?? 0) < this.sequence);
  }

  get waiting(): boolean {
    return (this.pending && Date.now() - this.pendingSince > PATIENCE_MS) || (this.cutOff && !this.gone);
  }

  onChange(listener: () => void): void {
    this.listener = listener;
    listener();
  }

  blob(id: string | null | undefined): ArrayBuffer | undefined {
    if (!id) return undefined;
    for (let slot = 0; slot < SLOTS && !this.blobs.has(id); slot++) {
      const held = this.model.get(`_blob${slot}`);
      if (held?.id === id && ArrayBuffer.isView(held.data) && held.data.byteLength) {
        const bytes = new Uint8Array(held.data.buffer, held.data.byteOffset, held.data.byteLength);
        this.blobs.set(id, bytes.slice().buffer); // a copy, since floats must be aligned
      }
    }
    if (!this.blobs.has(id)) this.lacking.add(id);
    return this.blobs.get(id);
  }

  set(changes: Message): void {
    if (this.gone) return;
    if (!this.pending) this.pendingSince = Date.now();
    this.unsent = { ...this.unsent, ...changes };
    this.edits = { ...this.edits, ...changes };
    if (!this.resting) this.sendAndRest();
    this.listener();
  }

  send(type: string, content: Message = {}): void {
    if (!this.pending) this.pendingSince = Date.now();
    this.sendChanges();
    this.sendNumbered(type, content);
    this.listener();
  }

  request(type: string, content: Message): Promise<string> {
    this.send(type, content);
    return new Promise((resolve, reject) => {
      this.replies.set(this.sequence, ({ data, error }) => (data ? resolve(data) : reject(new Error(error))));
    });
  }

  tell(type: string, content: Message = {}): void {
    try {
      if (!this.gone) this.model.send({ ...content, type });
    } catch {
      this.broken = true; // only a closed line throws
    }
  }

  private sendNumbered(type: string, content: Message): void {
    this.last = { type, at: Date.now() };
    this.tell(type, { ...content, client: this.client, seq: ++this.sequence });
  }

  /** A throttle, since a debounce would send nothing during a steady drag. */
  private sendAndRest(): void {
    this.resting = this.unsent !== null;
    if (this.resting) setTimeout(() => this.sendAndRest(), THROTTLE_MS);
    this.sendChanges();
  }

  private sendChanges(): void {
    if (this.unsent === null) return;
    this.sendNumbered("set", { changes: this.unsent });
    this.unsent = null;
  }

  private accept(view: View): void {
    this.heardAt = Date.now();
    if ((view.revision ?? 0) < (this.view.revision ?? 0)) return;
    this.view = view;
    if (!this.pending) this.edits = {};
    const inUse = JSON.stringify(view);
    for (const id of this.blobs.keys()) if (!inUse.includes(id)) this.blobs.delete(id);
    this.lacking.clear();
    this.resumeIfUnseen();
    this.listener();
  }

  /** The kernel stops working when a view leaves the page, unless another one is there to object. */
  private resumeIfUnseen(): void {
    if (this.view.stopped === "unseen") this.tell("resume");
  }

  private receive(message: Message): void {
    if (message.type === "state") {
      for (const [id, text] of Object.entries(message.blobs as Record<string, string>)) {
        this.blobs.set(id, fromBase64(text).buffer);
      }
      this.polledAt = 0;
      this.accept((message.view as View | null) ?? this.view);
    } else if (message.type === "reply" && message.client === this.client) {
      this.replies.get(message.seq as number)?.(message);
      this.replies.delete(message.seq as number);
    }
  }

  /** Some hosts drop a thread's updates, or binary buffers. The answer to a poll is text from the main thread. */
  private tick(): void {
    if (this.gone) return;
    const wasCutOff = this.cutOff;
    this.cutOff = this.vitals.isCutOff();
    this.gone = this.broken || this.vitals.isGone();
    if (this.gone) {
      this.edits = {};
      for (const answer of this.replies.values()) answer({ error: "The kernel is gone." });
    }
    if (this.pending || this.gone || this.cutOff !== wasCutOff) this.listener();
    const silent = Date.now() - this.heardAt > SILENCE_MS && (this.pending || this.expectsMore(this.view));
    if ((silent || this.lacking.size) && Date.now() - this.polledAt > POLL_AGAIN_MS) {
      this.polledAt = Date.now();
      // Messages keep their order, so a kernel that gets this one without the awaited one knows that it was lost.
      const isOverdue = this.pending && Date.now() - this.last.at > SILENCE_MS;
      const awaits = { client: this.client, seq: this.sequence, what: this.last.type };
      this.tell("poll", { revision: this.view.revision, wants: [...this.lacking], ...(isOverdue && { awaits }) });
    }
  }
}
