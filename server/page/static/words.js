/** Numbers as people read them. */

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Rounded up, and a limit down, so that what is over the limit never reads as equal to it. */
export function sizeInWords(bytes, round = Math.ceil) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes <= 999_000 ? `${round(bytes / 1000)} kB` : `${round(bytes / 1e5) / 10} MB`;
}
