/** The model's input, which a dropped or chosen file replaces. */

import type { Source } from "../connection";
import { button, h, rebuild, setText } from "../dom";
import { paintPicture } from "../paint";
import type { ExplorerView } from "../types";
import { scoreLabels } from "./scores";
import type { Stage } from "./stage";
import { isHalted } from "./states";
import { tile } from "./tile";

const PIECE_BYTES = 3 * 2 ** 18;
const MOST_BYTES = 200 * 2 ** 20; // the kernel refuses more, and says so

function asBase64(piece: Blob): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(piece);
  });
}

async function upload(source: Source<ExplorerView>, file: File | undefined): Promise<void> {
  if (!file) return;
  let offset = 0;
  do {
    const data = await asBase64(file.slice(offset, offset + PIECE_BYTES));
    source.send("upload", { name: file.name, size: file.size, offset, data });
    offset += PIECE_BYTES;
  } while (offset < file.size && file.size <= MOST_BYTES);
}

export function inputCard(stage: Stage, dropZone: HTMLElement) {
  const { source } = stage;
  const chooser = h("input", { type: "file", hidden: true, "aria-label": "Picture file" });
  chooser.addEventListener("change", () => {
    void upload(source, chooser.files?.[0]);
    chooser.value = "";
  });
  for (const type of source.live ? (["dragover", "dragleave", "drop"] as const) : []) {
    dropZone.addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      dropZone.classList.toggle("xai-dropping", type === "dragover");
      if (type === "drop") void upload(source, event.dataTransfer.files[0]);
    });
  }
  const change = button("Change…", () => chooser.click(), {
    class: "xai-link",
    title: "Choose a picture, or drop one here",
  });
  const picture = tile(stage);
  const caption = h("div", { class: "xai-under xai-caption" });
  const labels = h("div");
  const element = h(
    "div",
    { class: "xai-card xai-lead" },
    h("div", { class: "xai-title" }, h("span", { class: "xai-title-text" }, "Input"), source.live && change, chooser),
    picture.element,
    caption,
    labels,
  );
  let painted = "";

  return {
    element,
    show() {
      const { result, columns } = source.view;
      rebuild(labels, columns, () => [scoreLabels(columns)]);
      const backdrop = stage.backdrop();
      if (result && backdrop && painted !== result.picture.blob) {
        paintPicture(picture.canvas, backdrop);
        painted = result.picture.blob;
      }
      const [x, y] = stage.cursor ?? [];
      const place =
        result && x !== undefined && y !== undefined && [x * result.size[0], y * result.size[1]].map(Math.floor);
      const missing = isHalted(source) ? "No picture" : "Loading…";
      picture.show("The model's input", backdrop ? "" : missing, place ? `x ${place[0]}, y ${place[1]}` : "");
      setText(caption, result?.image ?? "");
    },
  };
}
