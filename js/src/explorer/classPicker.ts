/** A search box over all of the model's classes. */

import type { Source } from "../connection";
import { h, setAttributes, uniqueId } from "../dom";
import type { ExplorerView } from "../types";

const MOST_SHOWN = 50;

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
  let found: number[] = [];
  let active = 0;

  const close = () => {
    list.hidden = true;
    setAttributes(box, { "aria-expanded": "false", "aria-activedescendant": null });
  };
  const pick = (target: number | undefined) => {
    if (target === undefined) return;
    box.value = "";
    close();
    source.set({ target });
  };
  const open = (move = 0) => {
    const blob = source.blob(source.view.labels);
    const labels: string[] = blob ? JSON.parse(new TextDecoder().decode(blob)) : [];
    found = matchingClasses(labels, box.value);
    active = move ? (active + move + found.length) % (found.length || 1) : 0;
    const options = found.map((index, place) => {
      const attributes = { id: `${id}-${place}`, role: "option", "aria-selected": String(place === active) };
      const option = h(
        "li",
        attributes,
        h("span", {}, labels[index]),
        h("span", { class: "xai-detail" }, String(index)),
      );
      option.addEventListener("click", () => pick(index));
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
      box.placeholder = `other ${noun}…`;
      box.ariaLabel = noun === "class" ? "Find a class" : `Find an ${noun}`;
      element.hidden = source.view.result?.classes.length === 1;
    },
  };
}
