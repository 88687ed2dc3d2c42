/**
 * A conversation is a tree of turns. An edit or another reply is a sibling of the turn that it
 * replaces, so nothing is overwritten. Its last turn, the leaf, picks the branch that a tab shows.
 */

import { newId } from "./ids.js";
import { notePlace, placeIn } from "./places.js";
import { conversationIds, hold, load, shelfOf, write } from "./store.js";
import { Unsent } from "./unsent.js";

export const SETTINGS = {
  model: "", system: "", temperature: "", top_p: "", max_tokens: "", seed: "", reasoning_effort: "",
  format: "", schema: "", regex: "",
};
/** Each format's constraint is the setting of the same name. */
export const FORMATS = { schema: "JSON", regex: "regex" };
const TITLE_LENGTH = 60;

const titleFrom = (text) => [...text.trim().slice(0, 4 * TITLE_LENGTH).replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");

export class Conversation {
  constructor(id = newId()) {
    this.id = id;
    this.shelf = shelfOf(id);
    this.unsent = new Unsent(id);
  }

  /** Those with something in them, the latest first. */
  static listed() {
    const all = conversationIds().map((id) => new Conversation(id));
    return all.filter((each) => !each.isBlank).sort((a, b) => b.get("changed") - a.get("changed"));
  }

  load() {
    return Promise.all([load(this.id, "files"), load(this.id, "turns")]);
  }

  /** Once it is loaded. From here on, what is done in other tabs and conversations leaves this tab's view as it is. */
  enter() {
    if (this.isBlank) this.shelf.inherited ??= new Map(defaults.shelf.fields);
    notePlace(this.id, { leaf: this.#lastAfter(this.leaf) });
    this.unsent.take();
  }

  delete() {
    write({ conversation: this.id });
  }

  get(field) {
    return this.shelf.fields.get(field);
  }

  set(field, value) {
    this.#write("fields", field, value);
  }

  #write(kind, id, value) {
    write({ kind, conversation: this.id, id, value });
  }

  get isBlank() {
    return !this.get("leaf") && !this.unsent.slots.length;
  }

  get title() {
    return this.get("title")?.trim() || titleFrom(this.draft.text || (this.unsent.get("draft", this.unsent.slots[0]) ?? "")) || "Untitled";
  }

  get settings() {
    const chosen = ([name, usual]) => [name, this.get(name) ?? (this.shelf.inherited ?? defaults.shelf.fields).get(name) ?? usual];
    return Object.fromEntries(Object.entries(SETTINGS).map(chosen));
  }

  /** The next new conversation starts with it too. */
  choose(setting, value) {
    this.#keepSettings();
    this.set(setting, value);
    defaults.set(setting, value);
  }

  /** From here on, what is chosen in other conversations does not reach this one. */
  pin(settings) {
    for (const [name, value] of Object.entries(settings)) if (this.get(name) !== value) this.set(name, value);
  }

  /** Not the model: the one that was chosen last may no longer be served. */
  #keepSettings() {
    const { model, ...others } = this.settings;
    this.pin(others);
  }

  get draft() {
    return { text: this.unsent.get("draft") ?? "", files: this.unsent.get("attached") ?? [] };
  }

  setDraft({ text, files }) {
    if (text !== undefined) this.unsent.set("draft", text);
    if (files) this.unsent.set("attached", files);
    if (this.get("leaf")) return;
    this.#keepSettings();
    this.set("changed", Date.now());
  }

  file(id) {
    return this.shelf.files.get(id);
  }

  setFile(id, file) {
    this.#write("files", id, file);
  }

  /** Removes those of these files that no turn, draft or edit has. */
  dropUnused(ids) {
    const used = new Set([...this.turns.flatMap((turn) => turn.files), ...this.unsent.fileIds()]);
    for (const id of ids) if (!used.has(id)) this.setFile(id, undefined);
  }

  turn(id) {
    return this.shelf.turns.get(id);
  }

  /** Oldest first. */
  get turns() {
    return [...this.shelf.turns.values()].sort((a, b) => a.created - b.created);
  }

  /** Adds a turn, and shows the branch that ends in it. */
  add(parts) {
    const turn = { id: newId(), created: Date.now(), text: "", files: [], ...parts };
    this.saveTurn(turn);
    if (!this.get("title")) this.set("title", titleFrom(turn.text) || this.file(turn.files[0])?.name);
    this.#setLeaf(turn.id);
    this.set("changed", turn.created);
    return turn;
  }

  saveTurn(turn) {
    this.#write("turns", turn.id, turn);
  }

  /** Shows it without storing it: a reply changes too often for that. */
  holdTurn(turn) {
    hold({ kind: "turns", conversation: this.id, id: turn.id, value: turn });
  }

  /** From the first turn to this one. */
  pathTo(id) {
    const path = [];
    for (let turn = this.turn(id); turn; turn = this.turn(turn.parent)) path.push(turn);
    return path.reverse();
  }

  /** This tab's own, or else the one that any tab chose last. */
  get leaf() {
    const own = placeIn(this.id)?.leaf;
    return this.turn(own) ? own : this.get("leaf");
  }

  #setLeaf(leaf) {
    notePlace(this.id, { leaf });
    this.set("leaf", leaf);
  }

  get shown() {
    return this.pathTo(this.leaf);
  }

  /** For each turn's id, or null for the start, the turns that follow it. */
  get branches() {
    return Map.groupBy(this.turns, (turn) => turn.parent);
  }

  /** Shows a turn, and the latest of what followed it. */
  show(turn) {
    this.#setLeaf(this.#lastAfter(turn.id));
  }

  #lastAfter(id) {
    const { branches } = this;
    while (branches.has(id)) id = branches.get(id).at(-1).id;
    return id;
  }
}

/** Holds the settings that were chosen last, and the layout. It is never listed. */
export const defaults = new Conversation("defaults");
