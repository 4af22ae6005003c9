/** A search box over the model's classes or what it found, in which a new prompt can be typed. */

import type { Source } from "../connection";
import { h, setAttributes, uniqueId } from "../dom";
import type { ExplorerView, ResultView } from "../types";

const MOST_SHOWN = 50;
const MOST_CHIPS = 4;
const MOST_PROMPTS = 3; // which are longer

interface Option {
  label: string;
  detail: string;
  choose(): void;
}

/** The first few of what the model found, with the target among them. */
export function chipsOf({ classes, target, words }: ResultView): ResultView["classes"] {
  const most = words.noun === "prompt" ? MOST_PROMPTS : MOST_CHIPS;
  const later = classes.slice(most).filter(({ index }) => index === target);
  return [...classes.slice(0, most - later.length), ...later];
}

/** After a click on one object, a class stands for all its pixels again. */
export function explain(source: Source<ExplorerView>, target: number): void {
  source.set(source.view.isPicked ? { target, region: null } : { target });
}

/** The indices of the classes that match: exact names and indices first, then beginnings, then the rest. */
export function matchingClasses(labels: string[], typed: string): number[] {
  const query = typed.trim().toLowerCase();
  const rank = (index: number) => {
    const label = labels[index]?.toLowerCase() ?? "";
    if (label === query || String(index) === query) return 0;
    return label.startsWith(query) ? 1 : label.includes(query) ? 2 : 3;
  };
  const found = [...labels.keys()].filter((index) => rank(index) < 3);
  return found.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_SHOWN);
}

function optionsFor(source: Source<ExplorerView>, typed: string): Option[] {
  const { result, takesPrompts } = source.view;
  if (result && result.task !== "classifier") {
    const query = typed.trim().toLowerCase();
    return result.classes
      .filter(({ label }) => label.toLowerCase().includes(query))
      .map(({ index, label, share }) => ({ label, detail: share, choose: () => explain(source, index) }));
  }
  const blob = source.blob(source.view.labels);
  const labels: string[] = blob ? JSON.parse(new TextDecoder().decode(blob)) : [];
  const known = matchingClasses(labels, typed).map((index) => ({
    label: labels[index] ?? "",
    detail: String(index),
    choose: () => explain(source, index),
  }));
  const text = typed.trim();
  if (!takesPrompts || !text || labels.includes(text)) return known;
  return [{ label: text, detail: "new", choose: () => source.send("prompt", { text }) }, ...known];
}

export function classPicker(source: Source<ExplorerView>) {
  const id = uniqueId();
  const list = h("ul", { id, role: "listbox", class: "xai-popup", "aria-label": "Matches", hidden: true });
  const box = h("input", {
    type: "text",
    role: "combobox",
    placeholder: "other class…",
    autocomplete: "off",
    "aria-label": "Find a class",
    "aria-controls": id,
    "aria-expanded": "false",
    "aria-autocomplete": "list",
  });
  let found: Option[] = [];
  let active = 0;

  const close = () => {
    list.hidden = true;
    setAttributes(box, { "aria-expanded": "false", "aria-activedescendant": null });
  };
  const pick = (option: Option | undefined) => {
    if (!option) return;
    box.value = "";
    close();
    option.choose();
  };
  const open = (move = 0) => {
    found = optionsFor(source, box.value);
    active = move ? (active + move + found.length) % (found.length || 1) : 0;
    const options = found.map((one, place) => {
      const attributes = { id: `${id}-${place}`, role: "option", "aria-selected": String(place === active) };
      const option = h("li", attributes, h("span", {}, one.label), h("span", { class: "xai-detail" }, one.detail));
      option.addEventListener("click", () => pick(one));
      return option;
    });
    list.replaceChildren(...options);
    if (!options.length) list.append(h("li", { role: "option", "aria-disabled": "true" }, "No such name"));
    list.hidden = false;
    setAttributes(box, { "aria-expanded": "true", "aria-activedescendant": options[active]?.id });
    if (move) options[active]?.scrollIntoView({ block: "nearest" });
  };

  list.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus in the box
  for (const type of ["input", "click"]) box.addEventListener(type, () => open());
  box.addEventListener("blur", close);
  box.addEventListener("keydown", (event) => {
    if (event.key === "ArrowDown" || event.key === "ArrowUp") open(list.hidden ? 0 : event.key === "ArrowUp" ? -1 : 1);
    else if (event.key === "Enter" && !list.hidden) pick(found[active]);
    else if (event.key === "Escape") close();
    else return;
    event.preventDefault();
  });
  const element = h("div", { class: "xai-anchor xai-picker" }, box, list);
  return {
    element,
    show(noun: string) {
      const { result, takesPrompts } = source.view;
      const [count, isClassifier] = [result?.classes.length ?? 0, (result?.task ?? "classifier") === "classifier"];
      box.placeholder = takesPrompts ? "new prompt" : isClassifier ? `other ${noun}…` : `all ${count}…`;
      box.ariaLabel = takesPrompts ? "Type a prompt" : `Find ${noun === "output" ? "an" : "a"} ${noun}`;
      element.classList.toggle("xai-short", !isClassifier);
      element.hidden = isClassifier ? count === 1 && !takesPrompts : count <= MOST_CHIPS;
    },
  };
}
