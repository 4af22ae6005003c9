/** Builds elements. Text always goes in as text nodes, so users' names are never read as markup. */

type Child = Node | string | null | false | undefined;
type Attributes = Record<string, string | number | boolean | null | undefined>;

export function setAttributes(element: Element, attributes: Attributes): void {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
}

function fill<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  setAttributes(element, attributes);
  element.append(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}

export function h<K extends keyof HTMLElementTagNameMap>(tag: K, attributes: Attributes = {}, ...children: Child[]) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg<K extends keyof SVGElementTagNameMap>(tag: K, attributes: Attributes = {}, ...children: Child[]) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label: Child, onClick: () => void, attributes: Attributes = {}): HTMLButtonElement {
  const element = h("button", { type: "button", class: "xai-button", ...attributes }, label);
  element.addEventListener("click", onClick);
  return element;
}

/** Leaves equal text alone, so that a live region is not read out again. */
export function setText(element: Element, text: string): void {
  if (element.textContent !== text) element.textContent = text;
}

export function uniqueId(): string {
  return `xai-${Math.random().toString(36).slice(2)}`;
}

const builtFrom = new WeakMap<Element, string>();

/** Rebuilds the children only if `source` changed, and keeps the focus on the element with the same data-key. */
export function rebuild(parent: Element, source: unknown, build: () => Child[]): void {
  const fingerprint = JSON.stringify(source) ?? "";
  if (builtFrom.get(parent) === fingerprint) return;
  builtFrom.set(parent, fingerprint);
  const key = parent.querySelector(":focus")?.getAttribute("data-key");
  parent.replaceChildren();
  fill(parent, {}, build());
  if (key) parent.querySelector<HTMLElement>(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

export function share(value: number): string {
  return `${(100 * value).toFixed(3)}%`;
}

export function short(value: number, digits = 2): string {
  const size = Math.abs(value);
  const plain = size === 0 || (size >= 1e-3 && size < 1e5);
  return (plain ? String(Number(value.toPrecision(digits))) : value.toExponential(1)).replaceAll("-", "−");
}
