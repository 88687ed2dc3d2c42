/** `crypto.randomUUID` is missing where the page comes over plain HTTP from another machine. */
export const newId = () => [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(36)).join("");
