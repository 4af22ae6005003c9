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
  const chooser = h("input", { type: "file", hidden: true, "aria-label": "Picture file" });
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
    title: "Choose a picture, or drop one here",
  });
  const picture = tile(stage);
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
    h("div", {}, picture.element, h("div", { class: "xai-under" }, under)),
    labels,
  );
  let painted = "";

  return {
    element,
    show() {
      const { result, columns } = source.view;
      rebuild(labels, columns, () => scoreLabels(columns));
      const backdrop = stage.backdrop();
      if (result && backdrop && painted !== result.picture.blob) {
        paintPicture(picture.canvas, backdrop);
        painted = result.picture.blob;
      }
      const [x, y] = stage.cursor ?? [];
      const place =
        result && x !== undefined && y !== undefined && [x * result.size[0], y * result.size[1]].map(Math.floor);
      const missing = isHalted(source) ? "No picture" : "Loading…";
      const text = uploader.isBusy ? "Uploading…" : backdrop ? "" : missing;
      picture.show("The model's input", text, place ? `x ${place[0]}, y ${place[1]}` : "");
      setText(caption, result?.image ?? "");
      caption.title = result?.image ?? "";
    },
  };
}
