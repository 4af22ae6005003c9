/** Copies and downloads. The kernel makes the files, given what the screen shows. */

import { fromBase64 } from "../connection";
import { button, h } from "../dom";
import { download } from "../download";
import type { Display } from "../types";
import { DEFAULT_DISPLAY, type Stage } from "./stage";

const TYPES = { png: "image/png", svg: "image/svg+xml", csv: "text/csv", html: "text/html" };

/** The display options that are not at their defaults, as Python keywords. */
export function displayArguments(display: Display): string {
  const changed = Object.entries(display).filter(
    ([key, value]) => `${value}` !== `${DEFAULT_DISPLAY[key as keyof Display]}`,
  );
  return changed
    .map(([key, value]) => `${key}=${Array.isArray(value) ? `(${value.join(", ")})` : JSON.stringify(value)}`)
    .join(", ");
}

export function exportMenu(stage: Stage, say: (text: string) => void): HTMLElement {
  const { source } = stage;
  const file = async (kind: keyof typeof TYPES) => {
    const data = await source.request("export", { suffix: `.${kind}`, display: stage.display });
    return new Blob([fromBase64(data)], { type: TYPES[kind] });
  };
  const call = () => `${source.view.result?.call}.figure(${displayArguments(stage.display)})`;
  const actions: [string, string, () => Promise<void>][] = [
    // A promise goes to the clipboard, since the click's permission would lapse while the kernel draws.
    ["Copy image", "Image copied.", () => navigator.clipboard.write([new ClipboardItem({ "image/png": file("png") })])],
    ...(["png", "svg", "csv", "html"] as const).map((kind): [string, string, () => Promise<void>] => [
      `Download ${kind.toUpperCase()}`,
      "Downloaded.",
      async () => download(await file(kind), `saliency.${kind}`),
    ]),
    ["Copy Python call", "Call copied.", () => navigator.clipboard.writeText(call())],
  ];

  const menu = h("div", { class: "xai-popup xai-menu", hidden: true });
  const setOpen = (open: boolean) => {
    menu.hidden = !open;
    toggle.setAttribute("aria-expanded", String(open));
  };
  const toggle = button("Export ▾", () => setOpen(Boolean(menu.hidden)), {
    "aria-expanded": "false",
    "aria-label": "Export",
  });
  const items = actions.map(([label, success, act]) => {
    const run = async () => {
      setOpen(false);
      toggle.focus();
      try {
        await act();
        say(success);
      } catch (error) {
        say(`${label} failed: ${error instanceof Error ? error.message : error}`);
      }
    };
    return button(label, run, { class: "xai-item" });
  });
  menu.append(...items);
  menu.addEventListener("mousedown", (event) => event.preventDefault()); // Safari does not focus buttons
  const element = h("div", { class: "xai-anchor" }, toggle, menu);
  element.addEventListener(
    "focusout",
    (event) => element.contains(event.relatedTarget as Node | null) || setOpen(false),
  );
  element.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      setOpen(true);
      items.at((items.findIndex((item) => item.matches(":focus")) + step) % items.length)?.focus();
    } else if (event.key === "Escape") {
      setOpen(false);
      toggle.focus();
    }
  });
  return element;
}
