/** Each map's picture with its top cells gone, beside the model's score. Scrubbing needs no kernel. */

import { asPercent, axisFor, Chart, legend, seriesColour } from "../chart";
import { h, rebuild, setText, short, uniqueId } from "../dom";
import type { Stage } from "../explorer/stage";
import { segments } from "../fields";
import type { RemovalPanel, ResultView } from "../types";
import { stillOf } from "./still";

const FIRST_STEP = 4;
const DASHES = ["5 2", "1.5 2", "none"];
const SIDES = [
  { name: "removed", title: "Top cells removed" },
  { name: "kept", title: "Only top cells kept" },
];
type Side = "removed" | "kept";

function curves(panel: RemovalPanel, side: Side, share: number, { words, volume, signal }: ResultView): SVGElement {
  const { rows = [], maps = [], controls = [] } = panel;
  const noun = volume ? "volume" : signal ? "signal" : "picture";
  const across = { label: `share of the ${noun} ${side}`, low: 0, high: 1, format: asPercent };
  const up = axisFor(
    words.axis,
    rows.flatMap((row) => [row.removed, row.kept]),
    undefined,
    false,
  );
  const chart = new Chart(`The model's score against the ${across.label}`, across, up, 340, 240);
  chart.guide([share, up.low], [share, up.high]);
  const pointsOf = (name: string) =>
    rows.flatMap((row): [number, number][] => {
      const logit = row[side];
      return row.method === name && logit !== null ? [[row.share, logit]] : [];
    });
  controls.forEach(({ name }, place) => {
    chart.line("var(--xai-band)", pointsOf(name), 1.2).setAttribute("stroke-dasharray", DASHES[place] ?? "none");
  });
  maps.forEach(({ name, title }, series) => {
    chart.line(seriesColour(series), pointsOf(name), 1.8);
    const here = pointsOf(name).find(([at]) => at === share);
    if (here) chart.point(series, ...here, `${title}: ${short(here[1], 3)}`);
  });
  return chart.element;
}

export function removalPanel(stage: Stage) {
  const id = uniqueId();
  const range = h("input", { id, type: "range", min: 0, max: FIRST_STEP, value: FIRST_STEP });
  const [label, amount, drawn] = [
    h("label", { for: id }),
    h("output", { for: id }),
    h("div", { class: "xai-removal" }),
  ];
  let side: Side = "removed";
  const sides = segments("Cells shown", ([chosen]) => {
    side = chosen as Side;
    stage.onChange();
  });
  range.addEventListener("input", () => stage.onChange());
  const scrubber = h(
    "div",
    { class: "xai-row", "data-local": true },
    h("div", { class: "xai-slider" }, label, range, amount),
    sides.element,
  );

  return (content: HTMLElement, panel: RemovalPanel) => {
    const { shares = [], maps: methods = [], controls = [], rows = [] } = panel;
    if (!content.contains(drawn)) content.append(scrubber, drawn);
    const [{ result }, { scene }, { fill }] = [stage.source.view, stage, panel];
    const word = result?.words.score;
    range.max = String(shares.length - 1);
    const step = range.valueAsNumber;
    const share = shares[step] ?? 0;
    setText(label, `Share ${side}`);
    setText(amount, asPercent(share));
    range.setAttribute("aria-valuetext", asPercent(share));
    sides.show(SIDES, [side]);
    if (!result || !scene || !fill) return;
    const blobs = [result.picture.blob, fill, ...methods.map(({ order }) => order)];
    const isFilled = (order: number) => order <= step === (side === "removed");
    rebuild(drawn, [panel, step, side, scene.key, blobs.map((id) => Boolean(stage.source.blob(id)))], () => {
      const figures = methods.map(({ name, title, order }) => {
        const still = stillOf(
          scene,
          `${title}, with ${asPercent(share)} ${side}`,
          scene.without({ fill, order, isFilled }),
        );
        const logit = rows.find((row) => row.method === name && row.share === share)?.[side];
        const score = h(
          "span",
          {},
          logit === undefined ? "…" : logit === null ? `no finite ${word}` : `${word} ${short(logit, 3)}`,
        );
        return h("figure", {}, still, h("figcaption", {}, h("b", {}, title), score));
      });
      const key = controls.map(({ title }, place) =>
        h("span", { class: "xai-detail" }, h("i", { class: `xai-dash-${place % 3}` }), title),
      );
      const pictures = h("div", {}, h("div", { class: "xai-cut-outs" }, ...figures), legend(methods, ...key));
      return [pictures, curves(panel, side, share, result)];
    });
  };
}
