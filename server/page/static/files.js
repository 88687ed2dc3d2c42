/** A message's files, of either kind: images, and documents, which are PDFs and texts. */

import { chip, documentFrom } from "./documents.js";
import { button } from "./dom.js";
import { imageFrom, thumbnail } from "./images.js";

export const isImage = (file) => Boolean(file?.url.startsWith("data:image/"));
export const isDocument = (file) => Boolean(file) && !isImage(file);

export function fileFrom(given) {
  // An SVG that the browser does not draw is still a text.
  if (["", "image/svg+xml"].includes(given.type)) return imageFrom(given).catch(() => documentFrom(given));
  return given.type.startsWith("image/") ? imageFrom(given) : documentFrom(given);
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
