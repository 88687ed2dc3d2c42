/** Libraries that are fetched when a reply first needs them, and a memory for what they make. */

import { announce } from "./store.js";

/** What was drawn before this last grew may look better now. */
export let librariesLoaded = 0;

/** Gives a function that gives the library, or nothing while it is on its way or if it cannot be had. */
export function lazily(load) {
  let loading;
  let library;
  return () => {
    loading ??= load().then((loaded) => {
      library = loaded;
      librariesLoaded++;
      announce();
    }, console.warn);
    return library;
  };
}

/** Keeps the latest nodes that `make` gave, since a reply that streams is drawn again many times a second. */
export function remembering(most, make) {
  const made = new Map();
  return (...given) => {
    const key = JSON.stringify(given);
    const node = made.has(key) ? made.get(key) : make(...given);
    made.delete(key);
    made.set(key, node);
    if (made.size > most) made.delete(made.keys().next().value);
    return node?.cloneNode(true);
  };
}
