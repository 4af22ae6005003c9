/** The row of panels under the controls. The kernel computes one only while it is open. */

import { button, h, rebuild, setAttributes, setText, uniqueId } from "../dom";
import { control } from "../explorer/controls";
import type { Stage } from "../explorer/stage";
import { isHalted } from "../explorer/states";
import type { Field, Note } from "../types";
import { drawsPanel } from "./draws";
import { removalPanel } from "./removal";
import { sanityPanel } from "./sanity";
import { sweepPanel } from "./sweep";

const COMPUTED = { removal: "Removal", draws: "Draws", sweep: "Sweep", sanity: "Sanity check" };
type Name = keyof typeof COMPUTED;

function disclosure(title: string, onToggle: () => void) {
  const body = h("div", { id: uniqueId(), class: "xai-panel", role: "group", "aria-label": title, hidden: true });
  const toggle = button(title, onToggle, {
    class: "xai-disclosure",
    "aria-controls": body.id,
    "aria-expanded": "false",
  });
  const setOpen = (open: boolean) => {
    body.hidden = !open;
    setAttributes(toggle, { "aria-expanded": String(open) });
  };
  return { body, toggle, setOpen };
}

/** `beside` shares the row of the toggles. */
export function panels(stage: Stage, beside: HTMLElement) {
  const { source } = stage;
  let open = new Set(source.view.open);
  const computed = (source.live ? (Object.keys(COMPUTED) as Name[]) : []).map((name) => {
    const panel = disclosure(COMPUTED[name], () => {
      if (!open.delete(name)) open.add(name);
      source.send("panels", { open: [...open] });
    });
    const [text, content] = [h("p", { class: "xai-panel-text" }), h("div")];
    panel.body.dataset.panel = name;
    panel.body.append(text, content);
    return { name, text, content, ...panel };
  });
  const notes = disclosure("Notes", () => notes.setOpen(Boolean(notes.body.hidden)));
  notes.setOpen(!source.live);
  notes.toggle.dataset.local = "";
  const all = [...computed, notes];
  const toggles = h("div", { class: "xai-row xai-toggles" }, ...all.map(({ toggle }) => toggle));
  const removal = removalPanel(stage);
  const fillField = () => source.view.fields.find(({ name }) => name === "fill") as Field;
  const fill = control(source, fillField());
  // Apart from the panel's content, which is dimmed while it is computed for another fill.
  computed.find(({ name }) => name === "removal")?.content.before(fill.element);
  let cautionsSeen = 0;

  return {
    element: h("div", {}, h("div", { class: "xai-header xai-foot" }, toggles, beside), ...all.map(({ body }) => body)),
    show() {
      const { result, panels = {}, settings, state } = source.view;
      if (!source.pending) open = new Set(source.view.open);
      if (!source.pending) fill.show(fillField(), settings.fill);
      const sentences = result?.notes ?? [];
      setText(notes.toggle, `Notes (${sentences.length})`);
      const item = ({ text, severity }: Note) => h("li", { "data-severity": severity }, text);
      rebuild(notes.body, sentences, () => [h("ul", {}, ...sentences.map(item))]);
      // A caution can make every number wrong, so it must not wait behind a click.
      const cautions = sentences.filter(({ severity }) => severity === "caution");
      notes.toggle.classList.toggle("xai-flagged", cautions.length > 0);
      if (cautions.length > cautionsSeen) notes.setOpen(true);
      cautionsSeen = Math.max(cautionsSeen, cautions.length);
      for (const { name, body, text, content, setOpen } of computed) {
        setOpen(open.has(name));
        if (body.hidden) continue;
        const panel = panels[name];
        const [due, halted] = [!panel?.done || panel.stale, isHalted(source)];
        body.dataset.state = state === "error" ? state : !due ? "done" : halted ? "stopped" : "working";
        const activity = halted ? "Stopped." : state === "done" ? "Computing…" : "Waiting for the scores above…";
        const sentences = [panel?.error ?? panel?.text, due && activity].filter(Boolean);
        content.hidden = state === "error";
        setText(text, content.hidden ? "There is nothing to show, because the model failed." : sentences.join(" "));
        content.classList.toggle("xai-stale", Boolean(panel?.stale));
        if (!result || !panel?.rows || panel.stale) continue;
        const methods = result.methods.filter(({ map }) => map).map(({ name, title }) => ({ name, title }));
        if (name === "removal" && panels.removal) removal(content, panels.removal);
        if (name === "draws" && panels.draws) drawsPanel(content, panels.draws, result, stage);
        if (name === "sweep")
          rebuild(content, [panel, methods], () => sweepPanel(panels.sweep?.rows ?? [], methods, settings));
        if (name === "sanity")
          rebuild(content, [panel, methods], () => (panels.sanity ? sanityPanel(panels.sanity, methods) : []));
      }
    },
  };
}
