/** The model's input, which a dropped or chosen file replaces. `under` goes below the picture. */

import { button, h, rebuild, setText } from "../dom";
import { paintPicture } from "../paint";
import { scoreLabels } from "./scores";
import type { Stage } from "./stage";
import { isHalted } from "./states";
import { tile } from "./tile";
import type { Uploader } from "./upload";

export function inputCard(stage: Stage, dropZone: HTMLElement, uploader: Uploader, under: HTMLElement) {
  const { source } = stage;
  const chooser = h("input", { type: "file", hidden: true, "aria-label": "Input file" });
  chooser.addEventListener("change", () => {
    void uploader.send(chooser.files?.[0]);
    chooser.value = "";
  });
  for (const type of source.live ? (["dragover", "dragleave", "drop"] as const) : []) {
    dropZone.addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      dropZone.classList.toggle("xai-dropping", type === "dragover");
      if (type === "drop") void uploader.send(event.dataTransfer.files[0]);
    });
  }
  const change = button("Change…", () => chooser.click(), {
    class: "xai-link",
    title: "Choose a file, or drop one here",
  });
  const picture = tile(stage, true);
  const caption = h("span", { class: "xai-caption" });
  const labels = h("div", { class: "xai-scores" });
  const element = h(
    "div",
    { class: "xai-card xai-lead" },
    h(
      "div",
      { class: "xai-title" },
      h("span", { class: "xai-title-text" }, "Input"),
      caption,
      source.live && change,
      chooser,
    ),
    h("div", { class: "xai-body" }, picture.element, h("div", { class: "xai-under" }, under)),
    labels,
  );
  let painted = "";

  return {
    element,
    show() {
      const { result, columns } = source.view;
      rebuild(labels, columns, () => scoreLabels(columns));
      const { scene } = stage;
      const backdrop = scene?.backdrop();
      if (scene && backdrop && painted !== scene.key) {
        paintPicture(picture.canvas, backdrop);
        painted = scene.key;
      }
      const missing = isHalted(source) ? "No picture" : "Loading…";
      const text = uploader.isBusy ? "Uploading…" : backdrop ? "" : missing;
      // A signal's traces are on every other card.
      if (!result?.signal) picture.show("The model's input", text, (stage.cursor && scene?.place(stage.cursor)) ?? "");
      picture.weights.show(result?.maskWeights, "the mask");
      setText(caption, result?.image ?? "");
      caption.title = result?.image ?? "";
    },
  };
}
