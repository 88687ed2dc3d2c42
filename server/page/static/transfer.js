/** Conversations to files, and back. docs/page.md describes the format. */

import { Conversation, SETTINGS } from "./conversation.js";
import { FORMAT_VERSION } from "./database.js";
import { element } from "./dom.js";

const FORMAT = "tokenmill-conversations";
const KEEP_MILLISECONDS = 60_000;

function download(title, ending, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  const name = title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "conversation";
  element("a", { href, download: `${name}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_MILLISECONDS);
}

export async function exportJson(chosen, title) {
  await Promise.all(chosen.map((each) => each.load()));
  const conversations = chosen.map(({ shelf, turns }) => (
    { fields: Object.fromEntries(shelf.fields), turns, images: Object.fromEntries(shelf.images) }
  ));
  download(title, "json", "application/json", JSON.stringify({ format: FORMAT, version: FORMAT_VERSION, conversations }));
}

/** The branch that is shown, for people to read. */
export async function exportMarkdown(conversation) {
  await conversation.load();
  const { system } = conversation.settings;
  const picture = (id) => `![image](${conversation.image(id)?.url})`;
  const turns = conversation.shown.flatMap(({ model, images, text }) => [`## ${model ?? "You"}`, ...images.map(picture), text]);
  const parts = [`# ${conversation.title}`, ...(system.trim() ? ["## System prompt", system] : []), ...turns];
  download(conversation.title, "md", "text/markdown", `${parts.filter(Boolean).join("\n\n")}\n`);
}

/** Each becomes a new conversation, so none is overwritten. A file with any fault adds nothing. */
export async function importJson(file) {
  const { format, version, conversations } = await file.text().then(JSON.parse).catch(() => null) ?? {};
  if (format !== FORMAT) throw new Error(`${file.name} is not an export of this page.`);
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
