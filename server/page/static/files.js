/** A message's files, of either kind: images, and documents, which are PDFs and texts. */

import { chip, documentFrom, MOST_BYTES } from "./documents.js";
import { button } from "./dom.js";
import { imageFrom, thumbnail } from "./images.js";
import { sizeInWords } from "./words.js";

export const isImage = (file) => Boolean(file?.url.startsWith("data:image/"));
export const isDocument = (file) => Boolean(file) && !isImage(file);

export function fileFrom(given) {
  // An SVG that the browser does not draw is still a text.
  if (["", "image/svg+xml"].includes(given.type)) return imageFrom(given).catch(() => documentFrom(given));
  return given.type.startsWith("image/") ? imageFrom(given) : documentFrom(given);
}

/** Throws if a question's documents do not fit beside the files of the turns before it, which are sent again. */
export function checkRoom(conversation, { files, parent }) {
  if (!files.some((id) => isDocument(conversation.file(id)))) return;
  const all = [...conversation.pathTo(parent).flatMap((turn) => turn.files), ...files].map((id) => conversation.file(id));
  const total = all.filter(Boolean).reduce((sum, { size, url }) => sum + (size ?? Math.ceil(0.75 * url.length)), 0);
  if (total <= MOST_BYTES) return;
  const problem = `This conversation's files come to ${sizeInWords(total)}, and the limit is ${sizeInWords(MOST_BYTES)}.`;
  throw new Error(`${problem} Remove one, or start a new chat.`);
}

/** With `onRemove`, each has a button for that. */
export function previews(conversation, ids, onRemove) {
  return ids.filter((id) => conversation.file(id)).map((id) => {
    const file = conversation.file(id);
    const preview = isImage(file) ? thumbnail(file) : chip(file);
    if (onRemove) preview.append(button("×", () => onRemove(id), { className: "remove", ariaLabel: `Remove ${file.name}` }));
    return preview;
  });
}
