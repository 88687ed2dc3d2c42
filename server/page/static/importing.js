/** From an exported file back to conversations. */

import { Conversation, SETTINGS } from "./conversation.js";
import { FORMAT_VERSION } from "./database.js";
import { EXPORT_FORMAT } from "./exporting.js";

/** Each becomes a new conversation, so none is overwritten. A file with any fault adds nothing. */
export async function importJson(file) {
  const { format, version, conversations } = await file.text().then(JSON.parse).catch(() => null) ?? {};
  if (format !== EXPORT_FORMAT) throw new Error(`${file.name} is not an export of this page.`);
  if (version > FORMAT_VERSION) throw new Error(`${file.name} comes from a newer Tokenmill. Upgrade to read it.`);
  if (version !== FORMAT_VERSION || !isListOf(conversations, isSound)) throw new Error(`${file.name} is damaged.`);
  return conversations.map(({ fields, turns, images }) => {
    const conversation = new Conversation();
    for (const [id, image] of Object.entries(images)) conversation.setImage(id, image);
    for (const turn of turns) conversation.saveTurn(turn);
    for (const [name, value] of Object.entries(fields)) conversation.set(name, value);
    return conversation;
  });
}

const isText = (value) => typeof value === "string";
const isName = (value) => isText(value) && value !== "";
const isListOf = (value, isItem) => Array.isArray(value) && value.every(isItem);
const isMapOf = (value, isItem) => value?.constructor === Object && Object.entries(value).every(([name, item]) => name && isItem(item, name));

/** As far as the page relies on it to draw a conversation. */
function isSound(given) {
  const { fields, turns, images } = given ?? {};
  if (!isMapOf(images, (image) => isText(image?.name) && /^data:image\//.test(image.url))) return false;
  const areImages = (ids) => isListOf(ids, (id) => Object.hasOwn(images, id));
  const isMessage = (message) => isText(message?.text) && areImages(message.images);
  const isTurn = (turn) => isMessage(turn) && isName(turn.id) && ["user", "assistant"].includes(turn.role) && turn.figures !== null;
  const isField = (value, name) => {
    if (name === "attached") return areImages(value);
    if (name.startsWith("edit-")) return isMessage(value);
    return isText(value) || !(name in SETTINGS || ["title", "draft", "leaf"].includes(name));
  };
  return isMapOf(fields, isField) && isListOf(turns, isTurn) && isTree(turns);
}

/** Every turn can be reached from the start, so there is no loop. */
function isTree(turns) {
  const branches = Map.groupBy(turns, (turn) => turn.parent);
  const reached = new Set([null]);
  for (const id of reached) for (const child of branches.get(id) ?? []) reached.add(child.id);
  return reached.size === turns.length + 1;
}
