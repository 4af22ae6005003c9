/** A box that always shows the number in use, except while the user types. It says why when that is not what was typed. */

import { h, setAttributes, setText, uniqueId } from "./dom";
import { clamp, exact, type Limits, read, stepped } from "./numbers";

const COMPLAINT_MS = 8000;

export interface BoxOptions extends Limits {
  boxLabel: string;
  step: number;
  log?: boolean;
  /** The step of a logarithmic box that stands at zero. */
  min?: number;
}

export function numberBox(options: BoxOptions, onCommit: (value: number) => void) {
  const note = h("span", { id: uniqueId(), class: "xai-complaint", role: "alert" });
  // Not type="number", which silently drops the characters that the browser's locale does not expect.
  const input = h("input", {
    type: "text",
    role: "spinbutton",
    class: "xai-number",
    autocomplete: "off",
    spellcheck: "false",
    "aria-label": options.boxLabel,
    "aria-describedby": note.id,
    "aria-valuemin": options.least,
    "aria-valuemax": options.most,
  });
  let current = Number.NaN;
  let typing = false;
  let fading: ReturnType<typeof setTimeout> | undefined;

  const complain = (text = "") => {
    setText(note, text);
    clearTimeout(fading);
    if (text) fading = setTimeout(complain, COMPLAINT_MS);
  };
  const show = (value: number) => {
    current = value;
    if (!typing && input.value !== String(value)) input.value = String(value);
    setAttributes(input, { "aria-valuenow": value });
  };
  const use = (value: number, complaint?: string) => {
    const isNew = value !== current;
    typing = false;
    show(value);
    complain(complaint);
    if (isNew) onCommit(value);
  };
  const commit = () => {
    if (!typing) return;
    const { value, complaint } = read(input.value, options);
    use(value ?? current, value === undefined ? `${complaint} It stays at ${exact(current)}.` : complaint);
  };
  const nudge = (direction: 1 | -1) => {
    const from = typing ? (read(input.value, options).value ?? current) : current;
    const step = options.log ? (options.min ?? options.step) : options.step;
    use(clamp(stepped(from, direction, step, options.log), options.least, options.most));
  };

  input.addEventListener("input", () => {
    typing = true;
    complain();
  });
  for (const ending of ["change", "blur"]) input.addEventListener(ending, commit);
  input.addEventListener("keydown", (event) => {
    if (event.key === "Enter") commit();
    else if (event.key === "Escape") use(current);
    else if (event.key === "ArrowUp" || event.key === "ArrowDown") nudge(event.key === "ArrowUp" ? 1 : -1);
    else return;
    event.preventDefault();
  });
  return { element: h("span", { class: "xai-box" }, input, note), input, show, complain };
}
