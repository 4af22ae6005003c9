/** Fits a view into whatever shows it: its theme and its keyboard shortcuts. */

import { h, setAttributes, uniqueId } from "./dom";

function isDark(followSystem: boolean): boolean {
  const { body, documentElement } = document;
  const vscode = body.dataset.vscodeThemeKind; // first, as VS Code leaves Jupyter's variables light
  if (vscode) return !vscode.endsWith("light");
  if (body.dataset.jpThemeLight) return body.dataset.jpThemeLight === "false";
  if (documentElement.getAttribute("theme") === "dark" || body.matches(".dark, .theme-dark")) return true;
  return followSystem && matchMedia("(prefers-color-scheme: dark)").matches;
}

const EDITING_KEYS = /^([acvxyz]|Arrow.*|Backspace|Delete|Home|End)$/i;

/** Ctrl+S, Cmd+P, F1 and their like. Ctrl with Alt is how AltGr types characters. */
export function isForHost(event: Pick<KeyboardEvent, "key" | "ctrlKey" | "metaKey" | "altKey">): boolean {
  const isCommand = event.metaKey || (event.ctrlKey && !event.altKey);
  return /^F\d+$/.test(event.key) || (isCommand && !EDITING_KEYS.test(event.key));
}

/** Otherwise "b" would insert a cell, and arrows would never reach a slider. */
function keepKeys(root: HTMLElement, signal: AbortSignal): void {
  const mark = (event: KeyboardEvent) => {
    const [target] = event.composedPath();
    if (target instanceof Element && root.contains(target)) {
      setAttributes(target, { "data-lm-suppress-shortcuts": !isForHost(event) && "true" });
    }
  };
  window.addEventListener("keydown", mark, { capture: true, signal }); // before JupyterLab looks for that mark
  root.addEventListener("keydown", (event) => isForHost(event) || event.stopPropagation());
}

export function adopt(root: HTMLElement, signal: AbortSignal, followSystem = false): void {
  root.classList.add("xai-root", "tex2jax_ignore", "mathjax_ignore");
  const applyTheme = () => {
    root.dataset.theme = isDark(followSystem) ? "dark" : "light";
  };
  const observer = new MutationObserver(applyTheme);
  for (const element of [document.body, document.documentElement]) observer.observe(element, { attributes: true });
  signal.addEventListener("abort", () => observer.disconnect());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", applyTheme, { signal });
  applyTheme();
  keepKeys(root, signal);
}

/** VS Code scrolls a notebook from outside the outputs' page, and hears only of clicks on links. */
export function scrollTo(element: Element): void {
  if (!document.body.dataset.vscodeThemeKind) {
    element.scrollIntoView({ block: "start", behavior: "smooth" });
    return;
  }
  element.id ||= uniqueId();
  const link = document.body.appendChild(h("a", { href: `#${element.id}` }));
  link.addEventListener("click", (event) => event.preventDefault());
  link.click();
  link.remove();
}

/** VS Code takes a cleared output off the page without ending its view. Other hosts do that to cells out of sight. */
export function endWhenCleared(root: HTMLElement, lifetime: AbortController): void {
  if (!document.body.dataset.vscodeThemeKind) return;
  let wasShown = false;
  const timer = setInterval(() => {
    if (wasShown && !root.isConnected) lifetime.abort();
    wasShown = root.isConnected;
  }, 500);
  lifetime.signal.addEventListener("abort", () => clearInterval(timer));
}

/** Tells whether the page shows what the notebook holds. VS Code redraws a cell's outputs only while it is in sight. */
export function watchRedrawing(root: HTMLElement, signal: AbortSignal): () => boolean {
  let isInSight = false;
  const observer = new IntersectionObserver((entries) => {
    for (const entry of entries) isInSight = entry.isIntersecting;
  });
  observer.observe(root);
  signal.addEventListener("abort", () => observer.disconnect());
  const isCollapsed = () => getComputedStyle(root).visibility === "hidden";
  return () => !document.body.dataset.vscodeThemeKind || (isInSight && !isCollapsed());
}
