/** Puts text that was not typed into a conversation's draft. */

import { current } from "./current.js";
import { assign, byId } from "./dom.js";

// These scripts put no space between words.
const UNSPACED = String.raw`\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Thai}\uff00-\uffef`;
const NO_SPACE_AFTER = new RegExp(String.raw`^$|[\s\p{Ps}\p{Pi}${UNSPACED}]$`, "u");
const NO_SPACE_BEFORE = new RegExp(String.raw`^$|^[\s.,:;!?\p{Pe}\p{Pf}${UNSPACED}]`, "u");

const spaced = (before, text, after) => `${NO_SPACE_AFTER.test(before) ? "" : " "}${text}${NO_SPACE_BEFORE.test(after) ? "" : " "}`;

/** At the cursor, or at the end of a draft that is not shown. Selected text stays. */
export function addToDraft(conversation, text) {
  const draft = conversation.draft.text;
  if (conversation.id !== current.id) return conversation.setDraft({ text: draft + spaced(draft, text, "") });
  const box = byId("question");
  assign(box, { value: draft });
  const cursor = box.selectionEnd;
  const added = spaced(draft.slice(0, cursor), text, draft.slice(cursor));
  box.setSelectionRange(cursor, cursor);
  // Only the command can be undone with Ctrl+Z, and it acts on whatever has the focus.
  const isTyped = document.activeElement === box && document.execCommand("insertText", false, added);
  if (!isTyped) box.setRangeText(added, cursor, cursor, "end");
  conversation.setDraft({ text: box.value });
}
