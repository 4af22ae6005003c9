/** Hands a file that the kernel made to the user. */

import { h } from "./dom";

export function download(file: Blob, name: string): void {
  const link = h("a", { href: URL.createObjectURL(file), download: name, hidden: true });
  link.addEventListener("click", (event) => event.stopPropagation()); // hosts take over link clicks that bubble
  document.body.append(link); // VS Code ignores a detached link
  link.click();
  link.remove();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
