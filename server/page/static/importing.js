/** From an exported file back to conversations. */

import { Conversation, FORMATS, SETTINGS } from "./conversation.js";
import { FORMAT_VERSION } from "./database.js";
import { EXPORT_FORMAT } from "./exporting.js";
import { upgradedConversation } from "./upgrading.js";

/** Each becomes a new conversation, so none is overwritten. A file with any fault adds nothing. */
export async function importJson(file) {
  const { format, version, conversations: given } = await file.text().then(JSON.parse).catch(() => null) ?? {};
  if (format !== EXPORT_FORMAT) throw new Error(`${file.name} is not an export of this page.`);
  if (version > FORMAT_VERSION) throw new Error(`${file.name} comes from a newer Tokenmill. Upgrade to read it.`);
  const conversations = version === 1 && Array.isArray(given) ? given.map(upgradedConversation) : given;
  if (![1, FORMAT_VERSION].includes(version) || !isListOf(conversations, isSound)) throw new Error(`${file.name} is damaged.`);
  return conversations.map(({ fields, turns, files }) => {
    const conversation = new Conversation();
    for (const [id, each] of Object.entries(files)) conversation.setFile(id, each);
    for (const turn of turns) conversation.saveTurn(turn);
    for (const [name, value] of Object.entries(fields)) conversation.set(name, value);
    return conversation;
  });
}

const isText = (value) => typeof value === "string";
const isName = (value) => isText(value) && value !== "";
const isListOf = (value, isItem) => Array.isArray(value) && value.every(isItem);
const isMapOf = (value, isItem) => value?.constructor === Object && Object.entries(value).every(([name, item]) => name && isItem(item, name));
const isAbsentOr = (value, isRight) => value === undefined || isRight(value);
const isToken = (token) => isText(token?.text) && isText(token.token) && isListOf(token.likeliest, (pair) => isText(pair?.[0]));
const isFormat = (value) => Object.hasOwn(FORMATS, value);
const isDocument = ({ url, size }) => /^data:(application\/pdf|text\/plain);base64,/.test(url) && Number.isInteger(size);
const isFile = (file) => isText(file?.name) && isText(file.url) && (file.url.startsWith("data:image/") || isDocument(file));

function isRequest(text) {
  try {
    return Array.isArray(JSON.parse(text).messages);
  } catch {
    return false;
  }
}

/** As far as the page relies on it to show a conversation and go on with it. */
function isSound(given) {
  const { fields, turns, files } = given ?? {};
  if (!isMapOf(files, isFile)) return false;
  const areFiles = (ids) => isListOf(ids, (id) => Object.hasOwn(files, id));
  const isMessage = (message) => isText(message?.text) && areFiles(message.files);
  const isField = (value, name) => {
    if (name === "attached") return areFiles(value);
    if (name.startsWith("edit-")) return isMessage(value);
    if (name === "leaf") return turns.some(({ id }) => id === value);
    if (name === "format") return value === "" || isFormat(value);
    if (name === "setAside") return isFormat(value?.format) && isText(value.constraint);
    return isText(value) || !(Object.hasOwn(SETTINGS, name) || ["title", "draft"].includes(name));
  };
  return isListOf(turns, (turn) => isMessage(turn) && isTurn(turn)) && isTree(turns) && isMapOf(fields, isField);
}

function isTurn({ id, role, parent, model, thoughts, error, figures, tokens, request }) {
  return isName(id) && (role === "user" || (role === "assistant" && parent !== null)) && figures !== null &&
    [model, thoughts, error].every((part) => isAbsentOr(part, isText)) &&
    isAbsentOr(tokens, (all) => isListOf(all, isToken)) && isAbsentOr(request, isRequest);
}

/** Every turn can be reached from the start, so there is no loop. */
function isTree(turns) {
  const branches = Map.groupBy(turns, (turn) => turn.parent);
  const reached = new Set([null]);
  for (const id of reached) for (const child of branches.get(id) ?? []) reached.add(child.id);
  return reached.size === turns.length + 1;
}
