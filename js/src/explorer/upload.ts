/** Sends a picture to the kernel in pieces, because Jupyter's server refuses long messages. */

import type { Source } from "../connection";
import type { ExplorerView } from "../types";

const PIECE_BYTES = 3 * 2 ** 18;
const MOST_BYTES = 200 * 2 ** 20; // the kernel refuses more, and says so

function asBase64(piece: Blob): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(piece);
  });
}

export class Uploader {
  private current: { isSent: boolean } | null = null;

  constructor(
    private readonly source: Source<ExplorerView>,
    private readonly onStart: () => void,
  ) {
    // The page that was sending it has been reloaded.
    if (source.view.hasPartOfUpload) this.giveUp();
  }

  /** From the choice of a file until the kernel has taken its last piece. */
  get isBusy(): boolean {
    if (this.current?.isSent && !this.source.pending) this.current = null;
    return this.current !== null;
  }

  async send(file: File | undefined): Promise<void> {
    if (!file) return;
    const upload = { isSent: false };
    this.current = upload;
    this.onStart();
    for (let offset = 0; !upload.isSent; offset += PIECE_BYTES) {
      const data = await asBase64(file.slice(offset, offset + PIECE_BYTES)).catch(() => null);
      if (this.current !== upload) return; // another file has been chosen
      if (data === null) return this.giveUp();
      this.source.send("upload", { name: file.name, size: file.size, offset, data });
      upload.isSent = offset + PIECE_BYTES >= file.size || file.size > MOST_BYTES;
    }
  }

  private giveUp(): void {
    this.current = null;
    this.source.send("lost", { what: "upload" });
  }
}
