/** The settings, which go to the kernel, and the display options, which never do. */

import { button, h } from "../dom";
import { dropdown, segments, slider } from "../fields";
import { clamp, type Stage } from "./stage";

export function settingControls({ source }: Stage) {
  const noise = slider({
    label: "Noise std",
    boxLabel: "Exact σ",
    help: "σ of infidelity's Gaussian noise, in the units of the model's input",
    ...{ min: 0.001, max: 1, step: 0.05, log: true },
    onInput: (noise_std) => source.set({ noise_std }),
  });
  const radius = slider({
    label: "Radius",
    boxLabel: "Exact r",
    help: "The most that sensitivity moves each value of the model's input",
    ...{ min: 0.001, max: 1, step: 0.05, log: true },
    onInput: (radius) => source.set({ radius }),
  });
  const samples = slider({
    label: "Samples",
    boxLabel: "Exact number of draws",
    help: "Draws for each metric",
    ...{ min: 1, max: 100, step: 1 },
    onInput: (n_samples) => source.set({ n_samples }),
  });
  const square = slider({
    label: "Square size",
    boxLabel: "Exact side of the square",
    help: "The removed square's side, as a share of the shorter side of the image",
    ...{ min: 0.05, max: 1, step: 0.05 },
    onInput: (square_size) => source.set({ square_size }),
  });
  const perturbation = segments("Perturbation", { gaussian: "Gaussian", square: "Square" }, (perturbation) => {
    source.set({ perturbation });
    markUsed(perturbation);
  });
  const markUsed = (kind: string) => {
    noise.element.classList.toggle("xai-unused", kind !== "gaussian");
    square.element.classList.toggle("xai-unused", kind !== "square");
  };
  let seed = 0;
  const redraw = button("New draws", () => source.set({ seed: ++seed }));
  const adder = dropdown(
    "Add a method",
    (name) => name && source.set({ methods: [...source.view.settings.methods, name] }),
  );
  const element = h(
    "fieldset",
    { class: "xai-controls", disabled: !source.live, "aria-label": "Settings" },
    noise.element,
    radius.element,
    samples.element,
    square.element,
    h(
      "div",
      { class: "xai-row xai-wide" },
      perturbation.element,
      source.live && redraw,
      source.live && adder.element,
      !source.live && h("span", { class: "xai-detail" }, "These settings are fixed in this file."),
    ),
  );
  return {
    element,
    show() {
      if (source.pending) return; // the kernel's values are older than the user's
      const { settings, offered = [] } = source.view;
      noise.show(settings.noise_std);
      radius.show(settings.radius);
      samples.show(settings.n_samples);
      square.show(settings.square_size);
      perturbation.show(settings.perturbation);
      markUsed(settings.perturbation);
      seed = settings.seed;
      redraw.title = `Seed ${seed}`;
      const more = offered.filter(({ name }) => !settings.methods.includes(name));
      adder.show([{ name: "", title: "Add a method…" }, ...more], "");
    },
  };
}

export function displayControls(stage: Stage) {
  const overlay = slider({
    label: "Overlay",
    boxLabel: "Exact opacity",
    help: "The map's opacity over the picture",
    ...{ min: 0, max: 1, step: 0.05 },
    onInput: (value) => stage.change({ overlay: clamp(value, 0, 1) }),
  });
  const clip = slider({
    label: "Clip %",
    boxLabel: "Exact percentile",
    help: "The percentile at which the colours saturate",
    ...{ min: 90, max: 100, step: 0.1 },
    onInput: (value) => stage.change({ clip: clamp(value, 50, 100) }),
  });
  const modes = { signed: "Signed", positive: "Positive", absolute: "Absolute" };
  const mode = segments("Values shown", modes, (mode) => stage.change({ mode }));
  const help = "Or click a map and scroll; drag to pan, and double-click to reset";
  const zoom = [
    button("−", () => stage.zoomBy(1 / 2), { "aria-label": "Zoom out", title: `Zoom out. ${help}` }),
    button("+", () => stage.zoomBy(2), { "aria-label": "Zoom in", title: `Zoom in. ${help}` }),
  ];
  const row = h("div", { class: "xai-row xai-tight" }, mode.element, ...zoom);
  return {
    element: h("fieldset", { class: "xai-controls", "aria-label": "Display" }, overlay.element, clip.element, row),
    show() {
      overlay.show(stage.display.overlay);
      clip.show(stage.display.clip);
      mode.show(stage.display.mode);
    },
  };
}
