/** Which conversation this tab shows. Its id is in the address, so a reload and Back both work. */

import { Conversation, defaults } from "./conversation.js";
import { showProblem } from "./problems.js";
import { announce, onChange } from "./store.js";

export let current = new Conversation();
let wanted;

export async function openConversation(conversation, { replaces = false } = {}) {
  wanted = conversation;
  const address = `#${conversation.id}`;
  if (location.hash !== address) history[replaces ? "replaceState" : "pushState"](null, "", address);
  if (!conversation.isBlank) await conversation.load();
  if (wanted !== conversation) return;
  current = conversation;
  current.enter();
  showProblem();
  announce();
}

export function openAddressed() {
  const id = location.hash.slice(1);
  const isId = /^[a-z0-9]+$/.test(id) && id !== defaults.id;
  return openConversation(isId ? new Conversation(id) : (Conversation.listed()[0] ?? new Conversation()), { replaces: true });
}

addEventListener("hashchange", openAddressed);
onChange(() => current.shelf.isDeleted && wanted === current && openConversation(new Conversation(), { replaces: true }));
