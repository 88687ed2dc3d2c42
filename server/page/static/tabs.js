/** Keeps this tab's view and its unsent text as they are when another tab changes the same conversation. */

import { Conversation } from "./conversation.js";
import { current } from "./current.js";
import { notePlace, placeIn } from "./places.js";
import { beforeOthersChange, write } from "./store.js";
import { nameAndSlot } from "./unsent.js";

/** The branch that is shown grows with its conversation. Another version does not take its place. */
function followTurn(conversation, { id, value: turn }) {
  if (turn?.parent !== (conversation.leaf ?? null)) return;
  notePlace(conversation.id, { leaf: id });
  const { text, files } = conversation.draft;
  const isOwnDraft = turn.role === "user" && turn.text === text && turn.files.join() === files.join();
  if (isOwnDraft) conversation.setDraft({ text: "", files: [] });
}

function keepUnsent({ id, unsent }, { id: field, value }) {
  const [name, slot] = nameAndSlot(field);
  if (slot !== placeIn(id).slot || !name || JSON.stringify(value) === JSON.stringify(unsent.get(name))) return;
  const isOwn = placeIn(id).hasTyped && unsent.slots.includes(slot);
  if (isOwn || id === current.id) unsent.part();
  else notePlace(id, { slot: undefined, hasTyped: false });
}

/** The other tab removed it before it could know that this one still has it. */
function keepFile(conversation, record) {
  const { unsent } = conversation;
  const value = conversation.file(record.id);
  if (!record.value && value && unsent.fileIds(unsent.slot).includes(record.id)) queueMicrotask(() => write({ ...record, value }));
}

beforeOthersChange((record) => {
  if (!record.id || !placeIn(record.conversation)) return;
  ({ turns: followTurn, fields: keepUnsent, files: keepFile })[record.kind](new Conversation(record.conversation), record);
});
