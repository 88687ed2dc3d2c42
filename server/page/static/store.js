/**
 * What the page knows, in memory. Each change also goes to the database and to the other tabs.
 * Records are small and written one by one, so a tab overwrites only what was changed in it.
 */

import * as database from "./database.js";

const otherTabs = new BroadcastChannel(`tokenmill-${database.FORMAT_VERSION}`);
const shelves = new Map();
const unsaved = new Map();
const listeners = [];
const guards = [];
let failure = "";

const keyOf = ({ kind, conversation, id }) => JSON.stringify([conversation, kind, id]);

export const conversationIds = () => [...shelves.keys()];
/** Why changes are not being stored, if they are not. */
export const storageFailure = () => failure;
export const hasUnsaved = () => unsaved.size > 0;
export const onChange = (listener) => listeners.push(listener);
/** The guard gets each record that another tab writes, while this one still has the old. */
export const beforeOthersChange = (guard) => guards.push(guard);

/** A conversation's records: a map by id for each kind. */
export function shelfOf(conversation) {
  if (!shelves.has(conversation)) {
    shelves.set(conversation, Object.fromEntries(database.KINDS.map((kind) => [kind, new Map()])));
  }
  return shelves.get(conversation);
}

/** However often it is called in one go, it runs once, afterwards. */
function batched(action) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    queueMicrotask(() => {
      isDue = false;
      action();
    });
  };
}

export const announce = batched(() => listeners.forEach((listener) => listener()));

/** What fails stays unsaved, and is tried again with the next change. */
export const save = batched(async () => {
  // Deleting a conversation makes room, so it must not fail along with what does not fit.
  const groups = Map.groupBy(unsaved.values(), (record) => (record.id ? "changes" : "deletions"));
  try {
    await Promise.all(["deletions", "changes"].filter((name) => groups.has(name)).map((name) => saveTogether(groups.get(name))));
  } catch (error) {
    return fail(error);
  }
  if (!failure || !groups.size) return;
  failure = "";
  announce();
});

async function saveTogether(records) {
  await database.write(records);
  for (const record of records) if (unsaved.get(keyOf(record)) === record) unsaved.delete(keyOf(record));
}

function fail(error) {
  failure = error.name === "QuotaExceededError" ? "The browser's storage is full" : error.message;
  announce();
}

/** Changes this tab's memory alone. */
export function hold(record) {
  const { kind, conversation, id, value } = record;
  const shelf = shelfOf(conversation);
  if (!id) {
    shelf.isDeleted = true;
    for (const each of database.KINDS) shelf[each].clear();
    for (const [key, other] of unsaved) if (other.conversation === conversation) unsaved.delete(key);
  } else if (value === undefined) shelf[kind].delete(id);
  else if (!shelf.isDeleted) shelf[kind].set(id, value);
  announce();
}

/** Takes records as `database.write` does. */
export function write(record) {
  if (shelfOf(record.conversation).isDeleted) return;
  hold(record);
  unsaved.set(keyOf(record), record);
  otherTabs.postMessage(record);
  save();
}

/** Stores a new conversation and keeps only its fields in memory, unless it cannot be stored. */
export async function writeWhole(records) {
  try {
    await database.write(records);
  } catch {
    return records.forEach(write);
  }
  for (const record of records.filter(({ kind }) => kind === "fields")) {
    hold(record);
    otherTabs.postMessage(record);
  }
}

otherTabs.onmessage = ({ data: record }) => {
  for (const guard of guards) guard(record);
  unsaved.delete(keyOf(record));
  hold(record);
};

async function read(kind, conversation) {
  const records = await database.read(kind, conversation).catch((error) => fail(error) ?? []);
  // What is in memory already is the newer.
  for (const record of records) if (!shelfOf(record.conversation)[kind].has(record.id)) hold({ kind, ...record });
}

/** Reads every conversation's fields, which is all that the list needs. */
export async function openStore() {
  await database.open(fail);
  await read("fields");
}

/** Reads a conversation's records of one kind, once. */
export function load(conversation, kind) {
  return ((shelfOf(conversation).reads ??= {})[kind] ??= read(kind, conversation));
}

/** The same by id, without keeping them: all conversations together may not fit in memory. */
export async function peek(conversation, kind) {
  const stored = await database.read(kind, conversation);
  return new Map([...stored.map(({ id, value }) => [id, value]), ...shelfOf(conversation)[kind]]);
}
