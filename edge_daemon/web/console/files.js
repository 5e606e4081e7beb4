// Getting files from a person, and drawing them.

import { guarded } from "./dom.js";

const CLUTTER = /(^|\/)(\.[^/]*|thumbs\.db|desktop\.ini|__macosx)(\/|$)|\.(txt|md|csv|jsonl?|ya?ml|xml|xmp|aae|html|log)$/i;
const tidy = (found) => found.filter(({ name }) => !CLUTTER.test(name));

async function walk(entry) {
  if (entry.isFile) return [{ name: entry.fullPath.slice(1), file: await new Promise((ok, fail) => entry.file(ok, fail)) }];
  const reader = entry.createReader(), found = [];
  for (let batch; (batch = await new Promise((ok, fail) => reader.readEntries(ok, fail))).length; ) {
    found.push(...(await Promise.all(batch.map(walk))).flat());
  }
  return found;
}

// Calls `take` with [{name, file}] for what is dropped on a zone, or chosen with an input inside it.
export function accept(zone, take) {
  zone.addEventListener("dragover", (event) => { event.preventDefault(); zone.classList.add("over"); });
  zone.addEventListener("dragleave", () => zone.classList.remove("over"));
  zone.addEventListener("drop", guarded(async (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    await take(tidy((await Promise.all(dropped.map(([entry, file]) => (entry ? walk(entry) : [{ name: file.name, file }])))).flat()));
  }));
  for (const input of zone.querySelectorAll("input[type=file]")) {
    input.addEventListener("change", guarded(() => {
      const chosen = [...input.files].map((file) => ({ name: file.webkitRelativePath || file.name, file }));
      input.value = "";
      return take(tidy(chosen));
    }));
  }
}

async function decode(blob, time) {
  if (time === undefined) return createImageBitmap(blob);
  const video = Object.assign(document.createElement("video"), { src: URL.createObjectURL(blob), muted: true, currentTime: time + 0.001 });
  try {
    await new Promise((ok, fail) => { video.onseeked = ok; video.onerror = fail; setTimeout(fail, 5000); });
    return await createImageBitmap(video);
  } finally {
    URL.revokeObjectURL(video.src);
  }
}

// Draws a picture, or a clip's frame, with its faces framed. A `square` canvas keeps its shape.
export async function paint(canvas, blob, { faces = [], time, side, square }) {
  const pen = canvas.getContext("2d"), tones = getComputedStyle(document.documentElement);
  let bitmap;
  try {
    bitmap = await decode(blob, time);
  } catch {
    canvas.width = canvas.height = 240;
    Object.assign(pen, { font: "20px system-ui", textAlign: "center", fillStyle: tones.getPropertyValue("--faint") });
    return pen.fillText("no preview", 120, 126);
  }
  const scale = side / Math.max(bitmap.width, bitmap.height), width = bitmap.width * scale, height = bitmap.height * scale;
  [canvas.width, canvas.height] = square ? [side, side] : [Math.max(1, width), Math.max(1, height)];
  pen.translate((canvas.width - width) / 2, (canvas.height - height) / 2);
  pen.imageSmoothingQuality = "medium";
  pen.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  for (const { box, verdict } of faces.filter(({ reason }) => reason !== "not_judged")) {
    for (const [colour, lineWidth] of [["white", 6], [tones.getPropertyValue(`--${verdict}`), 4]]) {
      Object.assign(pen, { strokeStyle: colour, lineWidth }).strokeRect(...box.map((value) => value * scale));
    }
  }
}

// Thumbnails are drawn one at a time, as they come into view, so that a thousand large photos stay smooth.
const painters = new WeakMap();
let queue = Promise.resolve();
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    target.dataset.near = isIntersecting;
    queue = queue.then(() => {
      const draw = target.dataset.near === "true" && painters.get(target);
      if (!draw) return;
      painters.delete(target);
      watcher.unobserve(target);
      return draw();
    }).catch(() => {});
  }
}, { rootMargin: "400px" });

export function whenSeen(node, draw) {
  painters.set(node, draw);
  watcher.observe(node);
}
