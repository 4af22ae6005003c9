/** Sorts and filters a study's images, and saves those on screen as one page. */

import { fromBase64, type Source } from "../connection";
import { button, h, rebuild, setAttributes, setText } from "../dom";
import { download } from "../download";
import { dropdown, segments } from "../fields";
import type { StudyChoice, StudyImage, StudyView } from "../types";
import { sortedBy } from "./table";

const named = (titles: Record<string, string>) => Object.entries(titles).map(([name, title]) => ({ name, title }));
const ORDERS = named({ false: "Lowest first", true: "Highest first" });
const OUTCOMES = named({ null: "Any prediction", true: "Right", false: "Wrong" });
const LIMITS = [6, 12, 24, 48, 96].map((count) => ({ name: String(count), title: `Show ${count}` }));
const SAVE = "Save as HTML";

export function countInWords(shown: number, matching: number): string {
  if (!matching) return "No image passes these filters.";
  return `${shown < matching ? `${shown} of ` : ""}${matching.toLocaleString("en")} image${matching > 1 ? "s" : ""}`;
}

function thumbnail({ image, text, label, correct, mistake, thumbnail }: StudyImage, open: (image: string) => void) {
  const picture = thumbnail ? h("img", { src: thumbnail, alt: "" }) : h("div", { class: "xai-no-thumbnail" });
  const element = button(picture, () => open(image), { class: "xai-thumbnail", title: image, "data-key": image });
  const wrong = correct === false && h("span", { class: "xai-flagged" }, "wrong");
  element.append(h("div", {}, h("b", {}, text), wrong), h("span", {}, label), h("span", {}, image));
  if (mistake) element.append(h("span", { title: mistake }, mistake));
  return element;
}

export function audit(
  source: Source<StudyView>,
  choose: (changes: Partial<StudyChoice>) => void,
  open: (image: string) => void,
) {
  const model = dropdown("Model", (model) => choose({ model }));
  const method = dropdown("Method", (method) => choose({ method }));
  const sort = dropdown("Sort by", (key) => {
    choose(sortedBy(source.view.columns.find((column) => column.key === key) ?? { key, better: null }));
  });
  const order = segments("Order", ([descending]) => choose({ descending: descending === "true" }));
  const target = dropdown("Class", (index) => choose({ target: index ? Number(index) : null }));
  const truth = dropdown("True class", (index) => choose({ truth: index ? Number(index) : null }));
  const outcome = segments("Prediction", ([correct]) => choose({ correct: JSON.parse(correct ?? "null") }));
  const limit = dropdown("Images shown", (count) => choose({ limit: Number(count) }));
  let saving = false;
  const save = button(SAVE, async () => {
    if (saving) return;
    saving = true;
    setText(save, "Making the maps…");
    // A refusal's reason comes as the view's notice.
    const page = await source.request("export", {}).catch(() => null);
    if (page) download(new Blob([fromBase64(page)], { type: "text/html" }), "selection.html");
    saving = false;
    setText(save, SAVE);
  });
  save.title = "One page with these images and their maps";
  const [count, gallery] = [h("span", { class: "xai-detail" }), h("div", { class: "xai-gallery" })];
  const controls = [model, method, sort, order, target, truth, outcome].map(({ element }) => element);
  return {
    element: h(
      "div",
      { class: "xai-audit", role: "group", "aria-label": "Images" },
      h("div", { class: "xai-row" }, ...controls),
      gallery,
      h("div", { class: "xai-header" }, count, h("div", { class: "xai-row" }, limit.element, save)),
    ),
    /** `opening` is the image that was just clicked. */
    show(opening: string | null) {
      const { view, pending } = source;
      const { choice, images } = view;
      gallery.classList.toggle("xai-stale", pending && opening === null);
      rebuild(gallery, images, () => images.map((image) => thumbnail(image, open)));
      const current = opening ?? (view.opened?.model === choice.model ? view.opened.image : null);
      for (const one of gallery.querySelectorAll("button")) {
        const isIt = one.title === current;
        setAttributes(one, { "aria-current": isIt && "true", "aria-busy": isIt && opening !== null && "true" });
      }
      setText(count, countInWords(images.length, view.matching));
      save.disabled = !images.length;
      if (pending) return; // the kernel's choice is older than the user's
      model.show(
        view.models.map((name) => ({ name, title: name })),
        choice.model,
      );
      model.element.hidden = view.models.length < 2;
      method.show(view.methods, choice.method);
      sort.show(
        view.columns.map(({ key, label }) => ({ name: key, title: `By ${label}` })),
        choice.sort,
      );
      order.show(ORDERS, [String(choice.descending)]);
      const any = `Any explained ${view.isValue ? "output" : "class"}`;
      target.show([{ name: "", title: any }, ...view.classes], String(choice.target ?? ""));
      target.element.ariaLabel = view.isValue ? "Output" : "Class";
      target.element.hidden = view.isValue && view.classes.length < 2;
      const truths = view.trueClasses.map(({ name, title }) => ({ name, title: `True: ${title}` }));
      truth.show([{ name: "", title: "Any true class" }, ...truths], String(choice.truth ?? ""));
      truth.element.hidden = !view.trueClasses.length;
      outcome.show(OUTCOMES, [String(choice.correct)]);
      outcome.element.hidden = !view.hasTruth;
      limit.show(LIMITS, String(choice.limit));
    },
  };
}
