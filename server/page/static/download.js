/** Saves a file through the browser. */

import { element } from "./dom.js";

const KEEP_MILLISECONDS = 10 * 60_000;

/** Gives the file's size. */
export async function download(title, ending, type, makeParts) {
  try {
    const file = new Blob(await makeParts(), { type });
    // A browser that had no room for a blob says so only when it is read.
    await file.slice(-1).arrayBuffer();
    const href = URL.createObjectURL(file);
    const name = title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "conversation";
    element("a", { href, download: `${name}.${ending}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEEP_MILLISECONDS);
    return file.size;
  } catch (error) {
    throw new Error(`Nothing was exported: ${error.message}`);
  }
}
