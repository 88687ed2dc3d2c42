/**
 * Where this tab is in each conversation: `leaf` ends the branch that it shows, `slot` holds its unsent
 * text, and `hasTyped` says whether it wrote any of that. They outlast a reload, and no other tab sees them.
 */

const NAME = "tokenmill-places";
let places = new Map();

try {
  places = new Map(JSON.parse(sessionStorage.getItem(NAME)));
} catch {
  // Storage is blocked, so the tab begins where the last one was.
}

export const placeIn = (conversationId) => places.get(conversationId);

export function notePlace(conversationId, parts) {
  const old = places.get(conversationId);
  if (old && Object.entries(parts).every(([name, value]) => old[name] === value)) return;
  places.set(conversationId, { ...old, ...parts });
  try {
    sessionStorage.setItem(NAME, JSON.stringify([...places]));
  } catch {
    // The places last until a reload.
  }
}
