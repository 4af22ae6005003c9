/** Copies and downloads. The kernel makes the files, given what the screen shows. */

import { fromBase64 } from "../connection";
import { button, h, setText } from "../dom";
import { download } from "../download";
import type { Stage } from "./stage";

const TYPES = { png: "image/png", svg: "image/svg+xml", csv: "text/csv", html: "text/html", py: "text/plain" };

export function exportMenu(stage: Stage, say: (text: string) => void) {
  const { source } = stage;
  const file = async (kind: keyof typeof TYPES) => {
    const data = await source.request("export", { suffix: `.${kind}`, display: stage.chosen });
    return new Blob([fromBase64(data)], { type: TYPES[kind] });
  };
  // A promise goes to the clipboard, since the click's permission would lapse while the kernel works.
  const copy = (kind: "png" | "py") => navigator.clipboard.write([new ClipboardItem({ [TYPES[kind]]: file(kind) })]);
  const actions: [string, string, () => Promise<void>][] = [
    ["Copy image", "Image copied.", () => copy("png")],
    ...(["png", "svg", "csv", "html"] as const).map((kind): [string, string, () => Promise<void>] => [
      `Download ${kind.toUpperCase()}`,
      "Downloaded.",
      async () => download(await file(kind), `saliency.${kind}`),
    ]),
    ["Copy Python call", "Call copied.", () => copy("py")],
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
  const nothing = h("p", { class: "xai-detail xai-nothing" });
  menu.append(nothing, ...items);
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
  return {
    element,
    show() {
      const { state, result } = source.view;
      nothing.hidden = state !== "error" && Boolean(result);
      setText(nothing, `There is nothing to export${state === "error" ? ", because the model failed" : " yet"}.`);
      for (const item of items) item.disabled = !nothing.hidden;
    },
  };
}
