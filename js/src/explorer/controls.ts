/** The settings, which go to the kernel, and the display options, which never do. */

import type { Source } from "../connection";
import { button, h, setAttributes, uniqueId } from "../dom";
import { segments, slider } from "../fields";
import type { Display, ExplorerView, Field } from "../types";
import type { Stage } from "./stage";

const MODES = [
  { name: "signed", title: "Signed" },
  { name: "positive", title: "Positive" },
  { name: "absolute", title: "Absolute" },
];

export function control(source: Source<ExplorerView>, field: Field) {
  const set = (value: unknown) => source.set({ [field.name]: value });
  if (field.kind === "slider") {
    let [max, shown] = [field.max, slider({ ...field, onInput: set })];
    return {
      get element() {
        return shown.element;
      },
      show(now: Field, value: unknown) {
        if (now.kind === "slider" && now.max !== max) {
          // The ends follow the input's units, which are known only once there is an input.
          const old = shown.element;
          [max, shown] = [now.max, slider({ ...now, onInput: set })];
          old.replaceWith(shown.element);
        }
        shown.show(value as number);
      },
    };
  }
  const several = field.kind === "several";
  const choices = segments(field.label, (chosen) => set(several ? chosen : chosen[0]), several);
  const attributes = { class: several ? "xai-choice xai-wide" : "xai-choice", title: field.help };
  return {
    element: h("div", attributes, h("span", {}, field.label), choices.element),
    show: (now: Field, value: unknown) => choices.show("options" in now ? now.options : [], [value].flat()),
  };
}

/** A control for each of the kernel's fields: the main ones in a row, and the rest under "More settings". */
export function settingControls(stage: Stage) {
  const { source } = stage;
  const controls = new Map(source.view.fields.map((field) => [field.name, control(source, field)]));
  const elements = (main: boolean) =>
    source.view.fields.filter((field) => field.main === main).map(({ name }) => controls.get(name)?.element);
  const redraw = button("New draws", () => {
    source.set({ seed: Number(source.edits.seed ?? source.view.settings.seed) + 1 });
  });
  const clip = slider({
    label: "Clip %",
    boxLabel: "Exact percentile",
    help: "The percentile at which the colours saturate",
    ...{ min: 90, max: 100, step: 0.1, least: 50, most: 100, clamps: true },
    onInput: (clip) => stage.change({ clip }),
  });
  clip.element.dataset.local = "";
  const group = (label: string, ...children: (HTMLElement | undefined)[]) =>
    h("fieldset", { class: "xai-contents", disabled: !source.live, "aria-label": label }, ...children);
  const fixed = h("span", { class: "xai-detail" }, "The settings are fixed in this file.");
  const more = h(
    "div",
    { id: uniqueId(), class: "xai-controls xai-more", hidden: true },
    group("Further settings", ...elements(false), h("div", {}, source.live ? redraw : fixed)),
    clip.element,
  );
  const toggle = button(
    "More settings",
    () => {
      more.hidden = !more.hidden;
      setAttributes(toggle, { "aria-expanded": String(!more.hidden) });
    },
    { class: "xai-disclosure", "aria-expanded": "false", "aria-controls": more.id, "data-local": true },
  );
  return {
    element: h(
      "div",
      {},
      h("div", { class: "xai-controls xai-main" }, group("Settings", ...elements(true)), toggle),
      more,
    ),
    show() {
      clip.show(stage.display.clip);
      if (source.pending) return; // the kernel's values are older than the user's
      const { settings, fields } = source.view;
      for (const field of fields) {
        controls.get(field.name)?.show(field, settings[field.name]);
        controls.get(field.name)?.element.classList.toggle("xai-unused", !field.used);
      }
      redraw.title = `Seed ${settings.seed}`;
    },
  };
}

export function displayControls(stage: Stage) {
  const overlay = slider({
    label: "Overlay",
    boxLabel: "Exact opacity",
    help: "The map's opacity over the input",
    ...{ min: 0, max: 1, step: 0.05, least: 0, most: 1, clamps: true },
    onInput: (overlay) => stage.change({ overlay }),
  });
  const mode = segments("Values shown", ([mode]) => stage.change({ mode: mode as Display["mode"] }));
  const help = "Or click a map and scroll; drag to pan, and double-click to reset";
  const zoom = [
    button("−", () => stage.zoomBy(1 / 2), { "aria-label": "Zoom out", title: `Zoom out. ${help}` }),
    button("+", () => stage.zoomBy(2), { "aria-label": "Zoom in", title: `Zoom in. ${help}` }),
  ];
  const attributes = { class: "xai-row xai-display", role: "group", "aria-label": "Display", "data-local": true };
  return {
    element: h("div", attributes, overlay.element, mode.element, ...zoom),
    show() {
      overlay.show(stage.display.overlay);
      mode.show(MODES, [stage.display.mode]);
    },
  };
}
