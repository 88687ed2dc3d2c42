/** From an exported file back to conversations. */

import { Conversation, FORMATS, SETTINGS } from "./conversation.js";
import { FORMAT_VERSION, KINDS } from "./database.js";
import { EXPORT_FORMAT, FIRST_LINE, LAST_LINE } from "./exporting.js";
import { writeWhole } from "./store.js";
import { nameAndSlot } from "./unsent.js";
import { upgradedConversation } from "./upgrading.js";

/** Each becomes a new conversation, so none is overwritten. A file with any fault adds nothing. */
export async function importJson(file) {
  // It is read twice, since all of it may not fit in memory.
  for await (const given of conversationsIn(file)) if (!isSound(given)) throw damaged(file);
  const added = [];
  for await (const { fields, turns, files } of conversationsIn(file)) {
    const conversation = new Conversation();
    const entries = { fields: Object.entries(fields), turns: turns.map((turn) => [turn.id, turn]), files: Object.entries(files) };
    await writeWhole(KINDS.flatMap((kind) => entries[kind].map(([id, value]) => ({ kind, conversation: conversation.id, id, value }))));
    added.push(conversation);
  }
  return added.filter(({ isBlank }) => !isBlank);
}

const damaged = (file) => new Error(`${file.name} is damaged.`);

async function textOf(file, start, end) {
  const part = file.slice(start, end);
  // Chromium gives "" for more than a string holds.
  const text = await part.text().catch(() => "");
  if (part.size && !text) throw new Error(`${file.name} is too large for this browser, or cannot be read.`);
  return text;
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

async function* linesOf(file) {
  const reader = file.stream().getReader();
  let [start, passed] = [0, 0];
  for (let { value } = await reader.read(); value; { value } = await reader.read()) {
    for (let at = -1; (at = value.indexOf(0x0a, at + 1)) >= 0; start = passed + at + 1) yield textOf(file, start, passed + at);
    passed += value.length;
  }
  yield textOf(file, start);
}

/** Line by line, if it is laid out as this page writes it. */
async function* conversationsIn(file) {
  const start = `${FIRST_LINE}\n{"fields":{"`;
  if ((await textOf(file, 0, start.length)) !== start) return yield* await allAtOnce(file);
  let isWhole = false;
  for await (const line of linesOf(file)) {
    if (line === LAST_LINE) isWhole = true;
    else if (line && line !== FIRST_LINE) yield parsed(line.replace(/,$/, ""));
  }
  if (!isWhole) throw damaged(file);
}

async function allAtOnce(file) {
  const { format, version, conversations } = parsed(await textOf(file)) ?? {};
  if (format !== EXPORT_FORMAT) throw new Error(`${file.name} is not an export of this page.`);
  if (version > FORMAT_VERSION) throw new Error(`${file.name} comes from a newer Tokenmill. Upgrade to read it.`);
  if (![1, 2, FORMAT_VERSION].includes(version) || !Array.isArray(conversations)) throw damaged(file);
  return version === 1 ? conversations.map(upgradedConversation) : conversations;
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

const isRequest = (text) => Array.isArray(parsed(text)?.messages);

/** As far as the page relies on it to show a conversation and go on with it. */
function isSound(given) {
  const { fields, turns, files } = given ?? {};
  if (!isMapOf(files, isFile)) return false;
  const areFiles = (ids) => isListOf(ids, (id) => Object.hasOwn(files, id));
  const isMessage = (message) => isText(message?.text) && areFiles(message.files);
  const isField = (value, field) => {
    const [name = field] = nameAndSlot(field);
    if (name === "attached") return areFiles(value);
    if (name.startsWith("edit-")) return isMessage(value);
    if (name === "leaf") return turns.some(({ id }) => id === value);
    if (name === "format") return value === "" || isFormat(value);
    if (name === "setAside") return isFormat(value?.format) && isText(value.constraint);
    return isText(value) || !(Object.hasOwn(SETTINGS, name) || ["title", "draft"].includes(name));
  };
  return isListOf(turns, (turn) => isMessage(turn) && isTurn(turn)) && isTree(turns) && isMapOf(fields, isField);
}

function isTurn({ id, role, parent, model, thoughts, error, figures, tokens, request, omitted }) {
  return isName(id) && (role === "user" || (role === "assistant" && parent !== null)) && figures !== null &&
    [model, thoughts, error, figures?.ignored].every((part) => isAbsentOr(part, isText)) && isAbsentOr(omitted, (ids) => isListOf(ids, isName)) &&
    isAbsentOr(tokens, (all) => isListOf(all, isToken)) && isAbsentOr(request, isRequest);
}

/** Every turn can be reached from the start, so there is no loop. */
function isTree(turns) {
  const branches = Map.groupBy(turns, (turn) => turn.parent);
  const reached = new Set([null]);
  for (const id of reached) for (const child of branches.get(id) ?? []) reached.add(child.id);
  return reached.size === turns.length + 1;
}
