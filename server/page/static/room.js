/** Fits a request into the server's `max_body_size`. Every request holds the files of all its turns. */

import { isImage } from "./files.js";
import { bodyLimit, fileLimit } from "./limits.js";
import { wholeRequest } from "./request.js";
import { sizeInWords } from "./words.js";

/** What a file's part has beside its URL, beyond the words that stand in for it. */
const PART_BYTES = 32;
/** Images go several at a time, so that the server's cached prompt holds for the next few. */
const REFILL_SHARE = 0.75;

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

function measure(head, conversation, turns) {
  const ids = turns.flatMap((turn) => turn.files);
  const bare = new Blob([JSON.stringify(wholeRequest(head, conversation, turns, ids))]).size;
  const weight = (id) => (conversation.file(id)?.url.length ?? 0) + PART_BYTES;
  return { bare, sizeWith: (kept) => bare + sum(kept.map(weight)) };
}

/** Throws if the last turn would not fit even without the files of the others. */
export function checkRoom(head, conversation, turns) {
  const { bare, sizeWith } = measure(head, conversation, turns);
  const { files } = turns.at(-1);
  if (sizeWith(files) <= bodyLimit()) return;
  const remedy = "or raise max_body_size in the server's config.";
  if (bare > bodyLimit()) {
    throw new Error(`The conversation's text comes to ${sizeInWords(bare)}, more than the server takes. Shorten it, start a new chat, ${remedy}`);
  }
  const size = sizeInWords(Math.ceil(0.75 * (sizeWith(files) - bare)));
  throw new Error(`This message's files come to ${size}, and there is room for ${sizeInWords(fileLimit(bare), Math.floor)}. Remove one, ${remedy}`);
}

/** The ids of the earlier files that have no room: images before documents, and the oldest first. */
export function filesToOmit(head, conversation, turns) {
  const { sizeWith } = measure(head, conversation, turns);
  const ids = turns.flatMap((turn) => turn.files);
  const sizeWithout = (omitted) => sizeWith(ids.filter((id) => !omitted.includes(id)));
  const before = turns.findLast((turn) => turn.request)?.omitted ?? [];
  for (const omitted of [[], before]) if (sizeWithout(omitted) <= bodyLimit()) return omitted;
  const earlier = turns.slice(0, -1).flatMap((turn) => turn.files);
  const { images = [], documents = [] } = Object.groupBy(earlier, (id) => (isImage(conversation.file(id)) ? "images" : "documents"));
  const omitted = [];
  while (documents.length && sizeWithout([...images, ...omitted]) > bodyLimit()) omitted.push(documents.shift());
  const others = sizeWithout([...images, ...omitted]);
  if (sizeWithout(omitted) <= bodyLimit()) return omitted;
  while (images.length && sizeWithout(omitted) > others + REFILL_SHARE * (bodyLimit() - others)) omitted.push(images.shift());
  return omitted;
}
