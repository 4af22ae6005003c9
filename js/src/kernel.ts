/** What a host lets a view know of its kernel. A silent kernel may only be busy, so silence proves nothing. */

import type { AnyModel } from "@anywidget/types";

type Listener = (sender: unknown, status: string) => void;

/** The part of @jupyterlab/services' kernel that JupyterLab, Notebook, Voilà and VS Code give their widget managers. */
interface Kernel {
  isDisposed?: boolean;
  connectionStatus?: string;
  statusChanged?: { connect(listener: Listener): void; disconnect(listener: Listener): void };
}

export interface Vitals {
  /** The kernel that made the widget has ended, or there never was one. */
  isGone(): boolean;
  /** The line to the server is down, and may come back. */
  isCutOff(): boolean;
}

const ENDINGS = ["restarting", "autorestarting", "terminating", "dead"];

export function vitalsOf(model: AnyModel, host: HTMLElement, signal: AbortSignal): Vitals {
  const manager = model.widget_manager as { kernel?: Kernel | null; isDisposed?: boolean } | undefined;
  const kernel = manager?.kernel;
  let ended = false;
  const listener: Listener = (_, status) => {
    ended ||= ENDINGS.includes(status);
  };
  kernel?.statusChanged?.connect(listener);
  signal.addEventListener("abort", () => kernel?.statusChanged?.disconnect(listener));
  return {
    isGone: () =>
      ended ||
      Boolean(kernel?.isDisposed || manager?.isDisposed) ||
      host.classList.contains("jupyter-widgets-disconnected"),
    isCutOff: () => ["connecting", "disconnected"].includes(kernel?.connectionStatus ?? ""),
  };
}
