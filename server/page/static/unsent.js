/**
 * What a tab has typed into a conversation and not sent: the draft, its files, and unfinished edits.
 * These fields make a slot. Tabs that would write into the same one part ways, and the names in
 * each further slot end in `@ID`.
 */

import { newId } from "./ids.js";
import { notePlace, placeIn } from "./places.js";
import { hold, shelfOf, write } from "./store.js";

/** An unsent field's plain name and its slot. Any other field has neither. */
export const nameAndSlot = (field) => /^(draft|attached|edit-[^@]+)(@.+|)$/.exec(field)?.slice(1) ?? [];

/** Drafts of version 2 stayed as "" and [] once they were sent. */
const isEmpty = (value) => value === undefined || value.length === 0;

export class Unsent {
  #id;

  constructor(conversationId) {
    this.#id = conversationId;
  }

  get #entries() {
    const all = [...shelfOf(this.#id).fields].map(([field, value]) => [...nameAndSlot(field), value]);
    return all.filter((entry) => entry.length === 3 && !isEmpty(entry[2])).map(([name, slot, value]) => ({ name, slot, value }));
  }

  /** Those with something in them. */
  get slots() {
    return [...new Set(this.#entries.map(({ slot }) => slot))].sort();
  }

  get slot() {
    return placeIn(this.#id)?.slot ?? this.slots[0] ?? "";
  }

  /** Of every slot, unless one is given. */
  fileIds(only) {
    const entries = this.#entries.filter(({ slot }) => only === undefined || slot === only);
    return entries.flatMap(({ name, value }) => (name === "attached" ? value : (value.files ?? [])));
  }

  get(name, slot = this.slot) {
    return shelfOf(this.#id).fields.get(name + slot);
  }

  set(name, value) {
    const { slot } = this;
    // What `part` only held is stored from now on.
    if (!placeIn(this.#id)?.hasTyped) this.#copy(slot, slot, write);
    notePlace(this.#id, { slot, hasTyped: true });
    write({ kind: "fields", conversation: this.#id, id: name + slot, value: isEmpty(value) ? undefined : value });
  }

  /** Without a slot, it keeps this tab's own, or else takes one that has something. */
  take(slot = this.slots.includes(this.slot) ? this.slot : (this.slots[0] ?? "")) {
    if (slot !== placeIn(this.#id)?.slot) notePlace(this.#id, { slot, hasTyped: false });
  }

  /** Leaves the slot to another tab, and goes on with a copy. One that was only looked at is not worth storing twice. */
  part() {
    const slot = `@${newId()}`;
    this.#copy(this.slot, slot, placeIn(this.#id).hasTyped ? write : hold);
    notePlace(this.#id, { slot });
  }

  #copy(from, to, put) {
    for (const { name, slot, value } of this.#entries) if (slot === from) put({ kind: "fields", conversation: this.#id, id: name + to, value });
  }
}
