/** Form controls that keep their own position while the user holds them. */

import { h, rebuild, uniqueId } from "./dom";
import { type BoxOptions, numberBox } from "./numberBox";
import type { Named } from "./types";

interface SliderOptions extends BoxOptions {
  label: string;
  help: string;
  min: number;
  max: number;
  onInput(value: number): void;
}

export function slider(options: SliderOptions) {
  // Rounded, so that a whole number of steps leads from one end to the other.
  const position = (value: number) => (options.log ? Number(Math.log10(value).toFixed(6)) : value);
  const id = uniqueId();
  const range = h("input", { id, type: "range", min: position(options.min), max: position(options.max) });
  range.step = String(options.step);
  const box = numberBox(options, (value) => {
    place(value);
    options.onInput(value);
  });
  const element = h(
    "div",
    { class: "xai-slider", title: options.help },
    h("label", { for: id }, options.label),
    range,
    box.element,
  );
  let held = false;
  let current = Number.NaN;

  const note = (value: number) => {
    current = value;
    box.show(value);
    range.setAttribute("aria-valuetext", String(value));
  };
  const place = (value: number) => {
    note(value);
    // The track grows to hold a typed value, so that the thumb never lies.
    range.max = String(Math.max(position(options.max), options.log ? Math.ceil(position(value)) : value));
    const lowest = options.log ? Math.floor(position(value || options.min)) : value;
    range.min = String(Math.min(position(options.min), lowest));
    range.value = options.log && value <= 0 ? range.min : String(position(value));
  };
  range.addEventListener("pointerdown", () => {
    held = true;
  });
  for (const ending of ["pointerup", "pointercancel", "change", "blur"]) {
    range.addEventListener(ending, () => {
      held = false;
    });
  }
  range.addEventListener("input", () => {
    note(options.log ? Number((10 ** range.valueAsNumber).toPrecision(2)) : range.valueAsNumber);
    box.complain();
    options.onInput(current);
  });
  return {
    element,
    show(value: number) {
      if (!held && (value !== current || !range.matches(":focus"))) place(value);
    },
  };
}

/** A row of joined buttons: radios, or with `several` checkboxes, of which the last cannot be cleared. */
export function segments(label: string, onPick: (chosen: string[]) => void, several = false) {
  const group = uniqueId();
  const element = h("div", { class: "xai-segments", role: several ? "group" : "radiogroup", "aria-label": label });
  const inputs = () => [...element.querySelectorAll("input")];
  element.addEventListener("change", (event) => {
    const chosen = inputs().flatMap((input) => (input.checked ? [input.value] : []));
    if (chosen.length) onPick(chosen);
    else (event.target as HTMLInputElement).checked = true;
  });
  const option = ({ name, title }: Named) => {
    const input = h("input", { type: several ? "checkbox" : "radio", name: group, value: name, "data-key": name });
    return h("label", {}, input, h("span", {}, title));
  };
  return {
    element,
    show(options: Named[], chosen: unknown[]) {
      rebuild(element, options, () => options.map(option));
      for (const input of inputs()) input.checked = chosen.includes(input.value);
    },
  };
}

export function dropdown(label: string, onPick: (name: string) => void) {
  const element = h("select", { class: "xai-select", "aria-label": label });
  element.addEventListener("change", () => onPick(element.value));
  return {
    element,
    show(options: Named[], chosen: string) {
      rebuild(element, options, () => options.map(({ name, title }) => h("option", { value: name }, title)));
      if (element.value !== chosen) element.value = chosen;
    },
  };
}
