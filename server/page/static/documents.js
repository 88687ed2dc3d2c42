/** From a PDF or a text file to what can be stored and sent, and from that to a chip. */

import { element } from "./dom.js";
import { dataUrl } from "./images.js";
import { fileLimit } from "./limits.js";
import { sizeInWords } from "./words.js";

const PDF_MARK_WITHIN = 1024;

export async function documentFrom(file) {
  const { name, size } = file;
  if (size > fileLimit()) {
    throw new Error(`${name} is too large: ${sizeInWords(size)}, and the server's max_body_size has room for ${sizeInWords(fileLimit(), Math.floor)}.`);
  }
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${name} cannot be opened. If it is a folder, attach the files in it.`);
  });
  if (!size) throw new Error(`${name} is empty.`);
  // By content, as the server does it: browsers call a .ts file a video, and know no type for most code.
  const type = isPdf(bytes) ? "application/pdf" : isText(bytes) && "text/plain";
  if (!type) throw new Error(`${name} is not a PDF, an image or text in UTF-8. Save it as one of these.`);
  return { name, size, url: await dataUrl(new Blob([bytes], { type })) };
}

/** Some writers put a little in front of the mark, but so does a text that speaks of it. */
function isPdf(bytes) {
  const [start, end] = [bytes.slice(0, PDF_MARK_WITHIN), bytes.slice(-PDF_MARK_WITHIN)].map((part) => new TextDecoder().decode(part));
  return start.startsWith("%PDF-") || (start.includes("%PDF-") && end.includes("%%EOF"));
}

function isText(bytes) {
  try {
    return !new TextDecoder("utf-8", { fatal: true }).decode(bytes).includes("\0");
  } catch {
    return false;
  }
}

export const chip = ({ name, size }) => element("span", { className: "chip" }, [
  element("bdi", { title: name }, [name]), element("small", { className: "note" }, [sizeInWords(size)]),
]);
