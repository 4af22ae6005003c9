/** A study at a glance: the table, and for the chosen model and method the spread and the extreme images. */

import { asPercent, axisFor, Chart, legend, seriesColour } from "../chart";
import type { Source } from "../connection";
import { button, h, rebuild, setText, share } from "../dom";
import type { StudyImage, StudyView } from "../types";

function table(source: Source<StudyView>): HTMLElement {
  const { view } = source;
  const cell = (model: string, method: string) => {
    const found = view.cells.find((candidate) => candidate.model === model && candidate.method === method);
    if (!found) return h("td", {}, "–");
    const choose = button(
      h("b", {}, found.explained + (found.best ? " ★" : "")),
      () => source.send("select", { model, method }),
      {
        class: "xai-cell xai-meter",
        style: `--progress: ${share(found.share)}`,
        "data-key": JSON.stringify([model, method]),
        "aria-pressed": String(model === view.model && method === view.method),
      },
    );
    choose.append(h("span", { class: "xai-detail" }, found.detail));
    return h("td", {}, choose);
  };
  const head = h(
    "tr",
    {},
    ...["Mean explained ↑", ...view.methods.map(({ title }) => title)].map((text) => h("th", { scope: "col" }, text)),
  );
  const rows = view.models.map((model) =>
    h("tr", {}, h("th", { scope: "row" }, model), ...view.methods.map(({ name }) => cell(model, name))),
  );
  return h("table", { class: "xai-table" }, h("thead", {}, head), h("tbody", {}, ...rows));
}

function distributions(view: StudyView): SVGElement {
  const up = axisFor(
    "explained ↑",
    view.boxes.map(({ quantiles }) => quantiles[4]),
    asPercent,
  );
  const across = {
    label: "median, middle half and 5–95% of images",
    low: -0.5,
    high: view.methods.length - 0.5,
    ticks: [],
  };
  const chart = new Chart("Distribution of explained over images", across, up);
  view.methods.forEach(({ name, title }, series) => {
    const box = view.boxes.find(({ method }) => method === name);
    if (!box) return;
    const [low, first, median, third, high] = box.quantiles;
    chart.line(seriesColour(series), [
      [series, low],
      [series, high],
    ]);
    chart.band(
      seriesColour(series),
      [
        [series - 0.25, first, third],
        [series + 0.25, first, third],
      ],
      0.3,
    );
    chart.point(series, series, median, `${title}: median ${asPercent(median)}`);
  });
  return chart.element;
}

function tradeOff(source: Source<StudyView>): SVGElement {
  const { points, methods } = source.view;
  const across = axisFor(
    "max-sensitivity ↓",
    points.map(({ sensitivity }) => sensitivity),
  );
  const up = axisFor(
    "explained ↑",
    points.map(({ explained }) => explained),
    asPercent,
  );
  const chart = new Chart("Explained against sensitivity, a point for each image", across, up);
  for (const { method, image, explained, sensitivity } of points) {
    const point = chart.point(
      methods.findIndex(({ name }) => name === method),
      sensitivity,
      explained,
      image,
    );
    point.classList.add("xai-point");
    point.style.opacity = points.length > 100 ? "0.5" : "0.9";
    point.addEventListener("click", () => source.send("open", { image }));
  }
  return chart.element;
}

function gallery(source: Source<StudyView>, title: string, images: StudyImage[]): HTMLElement {
  const buttons = images.map(({ image, text, thumbnail }) => {
    const picture = thumbnail ? h("img", { src: thumbnail, alt: "" }) : h("div", { class: "xai-no-thumbnail" });
    const open = button(picture, () => source.send("open", { image }), {
      class: "xai-thumbnail",
      title: image,
      "data-key": title + image,
    });
    open.append(h("span", {}, image), h("b", {}, text));
    return open;
  });
  return h("div", {}, h("b", {}, title), h("div", { class: "xai-gallery" }, ...buttons));
}

export function study(source: Source<StudyView>): HTMLElement {
  const [verdict, status] = [h("div", { class: "xai-verdict" }), h("p", { class: "xai-detail" })];
  const [overview, detail, opened] = [h("div"), h("div"), h("p", { role: "status" })];
  const problem = h("div", { class: "xai-problem", role: "alert" });
  const root = h(
    "div",
    { class: "xai-study", role: "group", "aria-label": "Study" },
    verdict,
    overview,
    status,
    detail,
    opened,
    problem,
  );
  source.onChange(() => {
    const { view, pending, waiting } = source;
    root.dataset.state = pending ? "working" : "done";
    setText(verdict, view.verdict);
    setText(status, view.status);
    setText(opened, waiting ? "Waiting for the kernel…" : view.opened);
    setText(problem, view.notice ?? "");
    rebuild(overview, [view.cells, view.model, view.method], () => [table(source)]);
    const title = view.methods.find(({ name }) => name === view.method)?.title;
    rebuild(detail, [view.model, view.method, view.boxes], () => [
      h("div", { class: "xai-row xai-apart" }, h("b", {}, view.model), legend(view.methods)),
      h("div", { class: "xai-charts" }, distributions(view), view.points.length > 0 && tradeOff(source)),
      h(
        "div",
        { class: "xai-charts" },
        gallery(source, `Best for ${title}`, view.best),
        gallery(source, `Worst for ${title}`, view.worst),
      ),
    ]);
  });
  return root;
}
