/** Saves a file of any size through the browser. */

import { element } from "./dom.js";
import { newId } from "./ids.js";

const KEEP_MILLISECONDS = 10 * 60_000;
/** Chromium may hold no more than 500 MB of blobs in all, so a larger file is put together in the site's private folder. */
const MOST_IN_MEMORY = 64e6;

/** There is none over plain HTTP from another machine, nor in Firefox's private windows. */
const privateFolder = async () => navigator.storage?.getDirectory?.().catch(() => undefined);

async function fileOf(parts, type) {
  const held = [];
  let size = 0;
  let handle;
  let writer;
  try {
    for await (const part of parts) {
      if (!writer && size > MOST_IN_MEMORY) {
        handle = await (await privateFolder())?.getFileHandle(`export-${Date.now()}-${newId()}`, { create: true });
        writer = await handle?.createWritable();
        if (writer) await writer.write(new Blob(held.splice(0)));
      }
      if (writer) await writer.write(part);
      else held.push(new Blob([part]));
      size += part.length;
    }
    await writer?.close();
  } catch (error) {
    await writer?.abort().catch(console.warn);
    throw error;
  }
  const file = new Blob(writer ? [await handle.getFile()] : held, { type });
  // A browser that had no room for a blob says so only when it is read.
  await file.slice(-1).arrayBuffer().catch(() => {
    throw new Error("the browser has no room for so large a file. Export the conversations one by one.");
  });
  return file;
}

/** Those of a tab that was closed too. */
async function removeOldFiles() {
  const folder = await privateFolder();
  for await (const name of folder?.keys() ?? []) {
    if (Date.now() - /^export-(\d+)/.exec(name)?.[1] >= KEEP_MILLISECONDS) await folder.removeEntry(name).catch(console.warn);
  }
}

/** `parts` are texts, which may come one by one. Gives the file's size. */
export async function download(title, ending, type, parts) {
  try {
    const file = await fileOf(parts, type);
    const href = URL.createObjectURL(file);
    const name = title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "conversation";
    element("a", { href, download: `${name}.${ending}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEEP_MILLISECONDS);
    return file.size;
  } catch (error) {
    throw new Error(`Nothing was exported: ${error.message}`);
  } finally {
    setTimeout(removeOldFiles, KEEP_MILLISECONDS);
  }
}

removeOldFiles();
