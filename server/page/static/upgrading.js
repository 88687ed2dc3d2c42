/** From version 1 of the format, in which a message had `images`, to version 2, in which it has `files`. */

/** Takes the value of any record, and changes only a turn or an unfinished edit of version 1. */
export function upgraded(value) {
  if (!value?.images) return value;
  const { images, ...rest } = value;
  return { ...rest, files: images };
}

/** One of an export. What is damaged stays so, and is refused later. */
export function upgradedConversation(given) {
  const { fields, turns, files } = upgraded(given) ?? {};
  if (fields?.constructor !== Object || !Array.isArray(turns)) return given;
  const entries = Object.entries(fields).map(([name, value]) => [name, upgraded(value)]);
  return { fields: Object.fromEntries(entries), turns: turns.map(upgraded), files };
}
