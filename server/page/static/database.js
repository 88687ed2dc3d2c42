/** The stored format, in IndexedDB. docs/page.md describes it. */

import { upgraded } from "./upgrading.js";

/** The database's version, and an export's. A browser refuses to open a newer database. */
export const FORMAT_VERSION = 3;
/** Each is a store of records `{ conversation, id, value }`. */
export const KINDS = ["fields", "turns", "files"];

const NEWER = "A newer Tokenmill has stored its conversations here, and they are left as they are";
const OPEN_MILLISECONDS = 5000;
let database;
let whyClosed;
let keeping;

const within = (conversation) => IDBKeyRange.bound([conversation], [conversation, []]);

const outcome = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

export async function open(onClosed) {
  const close = (reason) => {
    database?.close();
    database = undefined;
    onClosed((whyClosed = new Error(reason)));
  };
  try {
    const request = indexedDB.open("tokenmill", FORMAT_VERSION);
    request.onupgradeneeded = ({ oldVersion }) => {
      // Version 3 only adds to what version 2 may hold.
      if (oldVersion === 1) request.transaction.objectStore("images").name = "files";
      else if (!oldVersion) for (const kind of KINDS) request.result.createObjectStore(kind, { keyPath: ["conversation", "id"] });
    };
    const givenUp = new Promise((_, reject) => setTimeout(reject, OPEN_MILLISECONDS, new Error("no answer")));
    database = await Promise.race([outcome(request), givenUp]);
    database.onversionchange = ({ newVersion }) => close(newVersion ? NEWER : "The browser's storage was cleared");
    database.onclose = () => close("The browser closed its storage");
  } catch (error) {
    close(error.name === "VersionError" ? NEWER : `The browser's storage cannot be opened (${error.message})`);
  }
}

/** Or a browser that is short of disk may clear the database. Firefox asks the user, so only once. */
export function askToKeep() {
  keeping ??= navigator.storage?.persist?.().catch(() => false);
}

/** Without a conversation, the records of all. */
export async function read(kind, conversation) {
  if (!database) return [];
  const records = await outcome(database.transaction(kind).objectStore(kind).getAll(conversation && within(conversation)));
  // Here and not on opening: to rewrite every turn would take time, and room that a full storage lacks.
  return records.map((record) => ({ ...record, value: upgraded(record.value) }));
}

/** All or none. A record without a value is removed; one without an id, its whole conversation. */
export async function write(records) {
  if (!database) throw whyClosed;
  const transaction = database.transaction(KINDS, "readwrite");
  try {
    for (const { kind, conversation, id, value } of records) {
      if (!id) for (const each of KINDS) transaction.objectStore(each).delete(within(conversation));
      else if (value === undefined) transaction.objectStore(kind).delete([conversation, id]);
      else transaction.objectStore(kind).put({ conversation, id, value });
    }
  } catch (error) {
    transaction.abort();
    throw error;
  }
  transaction.commit(); // Now, so that a reload cannot overtake it.
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("The browser gave up a write"));
  });
}
