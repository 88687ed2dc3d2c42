/**
 * A conversation is a tree of turns. An edit or another reply is a sibling of the turn that it
 * replaces, so nothing is overwritten. The field `leaf` picks the branch that is shown.
 */

import { conversationIds, hold, load, shelfOf, write } from "./store.js";

export const SETTINGS = {
  model: "", system: "", temperature: "", top_p: "", max_tokens: "", seed: "", reasoning_effort: "",
  format: "", schema: "", regex: "",
};
/** Each format's constraint is the setting of the same name. */
export const FORMATS = { schema: "JSON", regex: "regex" };
const TITLE_LENGTH = 60;

/** `crypto.randomUUID` is missing where the page comes over plain HTTP from another machine. */
export const newId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(36)).join("");

const titleFrom = (text) => [...text.trim().slice(0, 4 * TITLE_LENGTH).replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");

export class Conversation {
  constructor(id = newId()) {
    this.id = id;
    this.shelf = shelfOf(id);
  }

  /** Those with something in them, the latest first. */
  static listed() {
    const all = conversationIds().map((id) => new Conversation(id));
    return all.filter((each) => !each.isBlank).sort((a, b) => b.get("changed") - a.get("changed"));
  }

  load() {
    return Promise.all([load(this.id, "files"), load(this.id, "turns")]);
  }

  /** In its title, draft or any turn. Turns that are not in memory are read, and announced as a change. */
  mentions(sought) {
    load(this.id, "turns");
    const texts = [this.title, this.draft.text, ...[...this.shelf.turns.values()].map((turn) => turn.text)];
    return texts.some((text) => text.toLowerCase().includes(sought.toLowerCase()));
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
    return !this.get("leaf") && !this.draft.text && !this.draft.files.length;
  }

  get title() {
    return this.get("title")?.trim() || titleFrom(this.draft.text) || "Untitled";
  }

  get settings() {
    const chosen = ([name, usual]) => [name, this.get(name) ?? defaults.get(name) ?? usual];
    return Object.fromEntries(Object.entries(SETTINGS).map(chosen));
  }

  /** The next new conversation starts with it too. */
  choose(setting, value) {
    this.set(setting, value);
    defaults.set(setting, value);
  }

  /** From here on, what is chosen in other conversations does not reach this one. */
  pin(settings) {
    for (const [name, value] of Object.entries(settings)) if (this.get(name) !== value) this.set(name, value);
  }

  get draft() {
    return { text: this.get("draft") ?? "", files: this.get("attached") ?? [] };
  }

  setDraft({ text, files }) {
    if (text !== undefined) this.set("draft", text);
    if (files) this.set("attached", files);
    if (!this.get("leaf")) this.set("changed", Date.now());
  }

  file(id) {
    return this.shelf.files.get(id);
  }

  setFile(id, file) {
    this.#write("files", id, file);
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
    this.set("leaf", turn.id);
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

  get shown() {
    return this.pathTo(this.get("leaf"));
  }

  /** For each turn's id, or null for the start, the turns that follow it. */
  get branches() {
    return Map.groupBy(this.turns, (turn) => turn.parent);
  }

  /** Shows a turn, and the latest of what followed it. */
  show(turn) {
    const { branches } = this;
    while (branches.has(turn.id)) turn = branches.get(turn.id).at(-1);
    this.set("leaf", turn.id);
  }
}

/** Holds the settings that were chosen last, and the layout. It is never listed. */
export const defaults = new Conversation("defaults");
