/** The row of panels under the controls. The kernel computes one only while it is open. */

import { button, h, rebuild, setAttributes, setText, uniqueId } from "../dom";
import type { Stage } from "../explorer/stage";
import { drawsPanel } from "./draws";
import { sanityPanel } from "./sanity";
import { sweepPanel } from "./sweep";

const COMPUTED = { draws: "Draws", sweep: "Sweep", sanity: "Sanity check" };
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

export function panels(stage: Stage) {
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
  const all = [...computed, notes];
  const toggles = h("div", { class: "xai-row xai-toggles" }, ...all.map(({ toggle }) => toggle));
  let warned = false;

  return {
    element: h("div", {}, toggles, ...all.map(({ body }) => body)),
    show() {
      const { result, panels = {}, settings, state } = source.view;
      if (!source.pending) open = new Set(source.view.open);
      const sentences = result?.notes ?? [];
      setText(notes.toggle, `Notes (${sentences.length})`);
      rebuild(notes.body, sentences, () => [h("ul", {}, ...sentences.map((note) => h("li", {}, note)))]);
      // A wrong guess here makes every number wrong, so it must not wait behind a click.
      if (!warned && sentences.some((note) => /numbers are wrong|unnormalised|is tiny against/.test(note))) {
        warned = true;
        notes.setOpen(true);
      }
      for (const { name, body, text, content, setOpen } of computed) {
        setOpen(open.has(name));
        if (!open.has(name)) continue;
        const panel = panels[name];
        const due = !panel?.done || panel.stale;
        body.dataset.state = due ? "working" : "done";
        const activity = state === "done" ? "Computing…" : "Waiting for the scores above…";
        setText(text, [panel?.error ?? panel?.text, due && activity].filter(Boolean).join(" "));
        content.classList.toggle("xai-stale", Boolean(panel?.stale));
        if (!result || !panel?.rows || panel.stale) continue;
        const methods = result.methods.filter(({ map }) => map).map(({ name, title }) => ({ name, title }));
        if (name === "draws" && panels.draws) drawsPanel(content, panels.draws, result, stage);
        if (name === "sweep")
          rebuild(content, [panel, methods], () => sweepPanel(panels.sweep?.rows ?? [], methods, settings));
        if (name === "sanity")
          rebuild(content, [panel, methods], () => (panels.sanity ? sanityPanel(panels.sanity, methods) : []));
      }
    },
  };
}
