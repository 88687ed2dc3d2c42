/** How much the server takes in one request. */

import { call } from "./api.js";

/** The server's default, for as long as it has not said. */
let mostBytes = 16 * 2 ** 20;
/** A request is one string, and a browser's strings end at about twice this. */
const BROWSER_BYTES = 256 * 2 ** 20;
const PATIENCE_MILLISECONDS = 3000;
/** For a short message and its settings. */
const TEXT_BYTES = 2000;

export const bodyLimit = () => Math.min(mostBytes, BROWSER_BYTES);
/** Files go in base64, beside the rest of the request. */
export const fileLimit = (rest = TEXT_BYTES) => Math.max(0, Math.floor(0.75 * (bodyLimit() - rest)));

/** The limit is the same for all models, but the route answers for one, and the default may be unreadable. */
export async function refreshLimit(model) {
  const asking = call(`props?${new URLSearchParams({ model })}`, { quiet: true, signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
  const props = await asking.then((response) => response.json()).catch(() => undefined);
  mostBytes = props?.max_body_size ?? mostBytes;
}
