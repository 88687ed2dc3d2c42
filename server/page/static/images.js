/** From a file to an image that can be stored and sent, and from that to a thumbnail. */

import { button, byId, element } from "./dom.js";
import { fileLimit } from "./limits.js";

const SERVER_READS = ["image/png", "image/jpeg", "image/webp", "image/gif"];
/** Each request holds all of a conversation's images. */
const MOST_BYTES = 1_000_000;
const [LONGEST_SIDE, SHORTEST_TRIED] = [2048, 256];
/** However little the server takes, so many images fit in one message. */
const LEAST_IMAGES = 3;

export async function imageFrom(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read. PNG, JPEG, WebP and GIF work.`);
  });
  const room = fileLimit() / LEAST_IMAGES;
  const isFit = SERVER_READS.includes(file.type) && file.size <= Math.min(MOST_BYTES, room);
  const image = isFit ? { url: await dataUrl(file) } : asJpegWithin(bitmap, room);
  bitmap.close();
  return { name: file.name, ...image };
}

export const dataUrl = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result);
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

function asJpegWithin(bitmap, bytes) {
  for (let side = Math.min(LONGEST_SIDE, Math.max(bitmap.width, bitmap.height)); ; side *= 0.75) {
    const image = asJpeg(bitmap, side);
    if (0.75 * image.url.length <= bytes || side <= SHORTEST_TRIED) return image;
  }
}

function asJpeg(bitmap, longestSide) {
  const scale = Math.min(1, longestSide / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = element("canvas", { width, height });
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height); // As the server does with transparency.
  context.drawImage(bitmap, 0, 0, width, height);
  const note = scale < 1 ? `scaled down to ${width} × ${height}` : "changed to JPEG";
  return { url: canvas.toDataURL("image/jpeg", 0.9), note };
}

export function thumbnail({ name, url, note }) {
  const enlarge = () => {
    Object.assign(byId("large-image"), { src: url, alt: name });
    byId("image-dialog").showModal();
  };
  const caption = note ? [element("small", {}, [note])] : [];
  return element("span", { className: "thumbnail" }, [button(element("img", { src: url, alt: name }), enlarge), ...caption]);
}
