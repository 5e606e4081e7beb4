// The gallery: files are judged, sorted by suspicion, corrected, and judged again from the board's cache.

import { Failure, get, post } from "./api.js";
import { open } from "./detail.js";
import { $, alert, count, h, on, present, save } from "./dom.js";
import { propose } from "./enrolment.js";
import { accept, paint, whenSeen } from "./files.js";
import { badge, percent } from "./words.js";

const KINDS = ["fake", "unsure", "real", "failed"];
const OF_THE_FILE = ["bad_image", "too_large", "bad_request", "internal"];
const AT_ONCE = 4;

let items = [], waiting = [], workers = 0, filter = "all", limit = Infinity, scheduled = false;

const kind = (item) => item.reply?.verdict ?? "failed";
const profile = () => $("#check-profile").value;
const done = () => items.filter((item) => item.node);
const shown = () => done().filter((item) => filter === "all" || kind(item) === filter)
  .sort((a, b) => KINDS.indexOf(kind(a)) - KINDS.indexOf(kind(b)) || (b.reply?.p_fake ?? 0) - (a.reply?.p_fake ?? 0));

async function judge(item) {
  const query = { profile: profile(), reference: [...item.name].slice(-200).join("") };
  if (item.file.size > limit) throw new Failure("too_large", `it is larger than the limit of ${Math.round(limit / 2 ** 20)} MB.`);
  try {
    if (item.reply?.image_id) return await post("classify", { ...query, image_id: item.reply.image_id });
  } catch (error) {
    if (error.code !== "unknown_image") throw error;
  }
  return post("classify", query, item.file.size ? item.file : new Blob([" "]));
}

async function work() {
  for (let item; (item = waiting.pop()); ) {
    try {
      [item.reply, item.error] = [await judge(item), null];
    } catch (error) {
      [item.reply, item.error] = [null, error.message];
      if (!OF_THE_FILE.includes(error.code) && (error.code !== "offline" || !(await get("status").catch(() => false)))) {
        alert(error.message);
        for (const other of waiting.splice(0)) draw(Object.assign(other, { reply: null, error: error.message }));
      }
    }
    draw(item);
    schedule();
  }
  workers--;
  render();
}

async function enqueue(some) {
  alert("");
  limit = (await get("status")).max_image_mb * 2 ** 20;
  items = [...new Set([...items, ...some])];
  waiting = [...new Set([...waiting.reverse(), ...some])].reverse();
  render();
  while (workers < AT_ONCE && waiting.length) { workers++; work(); }
}

function draw(item) {
  const { reply } = item, canvas = h("canvas", { width: 1, height: 1 }), middle = reply?.timeline?.[reply.timeline.length >> 1];
  const note = reply?.generator ?? reply?.reason?.replaceAll("_", " ") ?? item.error;
  item.node ??= h("li", {}, h("button", { onclick: () => show(item) }));
  item.node.firstChild.className = `tile ${kind(item)}`;
  item.node.firstChild.replaceChildren(...present([
    canvas,
    h("span", {}, badge({ verdict: kind(item) }), reply && ` ${percent(reply.p_fake)}`, note && h("small", {}, ` · ${note}`)),
    h("small", { title: item.name }, item.name.split("/").pop()),
    h("span", { class: "mark" }, item.label && `marked ${item.label}`),
  ]));
  whenSeen(item.node, () => paint(canvas, item.file, { faces: (middle ?? reply)?.faces, time: middle?.time, side: 280, square: true }));
}

function show(item) {
  const mark = (label) => {
    item.label = label;
    item.node.querySelector(".mark").textContent = label ? `marked ${label}` : "";
    render();
  };
  const step = (by) => {
    const list = shown(), next = list[list.indexOf(item) + by];
    if (next && by) show(next);
  };
  open(item, { profile: profile(), mark, step });
}

function schedule() {
  if (scheduled) return;
  scheduled = true;
  setTimeout(() => { scheduled = false; render(); }, 400);
}

function render() {
  const finished = done(), left = waiting.length + workers, marked = items.filter((item) => item.label).length;
  $("#check-progress").hidden = !left;
  Object.assign($("#check-progress progress"), { max: items.length || 1, value: items.length - left });
  $("#check-progress span").textContent = `${Math.max(0, items.length - left)} of ${items.length}`;
  $("#check-tools").hidden = !finished.length;
  for (const button of $("#check-filters").children) {
    const number = finished.filter((item) => button.value === "all" || kind(item) === button.value).length;
    button.textContent = `${button.value[0].toUpperCase()}${button.value.slice(1)} ${number}`;
    button.setAttribute("aria-pressed", button.value === filter);
    button.hidden = button.value === "failed" && !number && filter !== "failed";
  }
  Object.assign($("#check-teach"), { hidden: !marked, textContent: `Teach ${count(marked, "correction")}…` });
  // Only what is out of place is moved, so that the focus and the scroll position stay.
  const gallery = $("#gallery"), wanted = shown().map((item) => item.node), kept = new Set(wanted);
  for (const node of [...gallery.children]) if (!kept.has(node)) node.remove();
  let at = gallery.firstChild;
  for (const node of wanted) node === at ? (at = at.nextSibling) : gallery.insertBefore(node, at);
}

function changes(preview) {
  const moves = new Map();
  for (const { reply } of done()) {
    const after = preview[reply?.image_id]?.verdict, move = `from ${reply?.verdict} to ${after}`;
    if (after && after !== reply.verdict) moves.set(move, (moves.get(move) ?? 0) + 1);
  }
  const asked = count(Object.keys(preview).length, "picture");
  return h("div", {}, h("h3", {}, `Of ${asked} in this gallery`),
    h("ul", {}, moves.size ? [...moves].map(([move, number]) => h("li", {}, `${number} would go ${move}`)) : h("li", {}, "no verdict would change")));
}

function teach() {
  const target = profile() === "built-in" ? "default" : profile(), marked = items.filter((item) => item.label);
  const preview = done().map((item) => item.reply?.image_id).filter(Boolean);
  return propose(target, marked, async () => {
    for (const item of marked) item.label = null;
    await listProfiles(target);
    await enqueue(items);
  }, { preview, describe: changes });
}

function csv() {
  const cell = (value) => `"${String(value ?? "").replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const columns = ["verdict", "p_fake", "generator", "reason", "image_id", "profile", "model"];
  const rows = shown().map(({ name, reply, error }) => [name, ...columns.map((column) => reply?.[column]), error]);
  const text = [["path", ...columns, "error"], ...rows].map((row) => `${row.map(cell).join(",")}\r\n`).join("");
  save(new Blob(["\ufeff", text], { type: "text/csv" }), "verdicts.csv");
}

async function listProfiles(chosen = profile()) {
  const names = [...(await get("profiles")).profiles.map((each) => each.profile), "built-in"];
  $("#check-profile").replaceChildren(...names.map((name) => h("option", { value: name }, name)));
  $("#check-profile").value = [chosen, "default", "built-in"].find((name) => names.includes(name));
}

export const enter = () => listProfiles(items.length ? profile() : "default");

$("#check-filters").append(...["all", ...KINDS].map((name) => h("button", { value: name, class: name, onclick: () => { filter = name; render(); } })));
accept($("#check-drop"), enqueue);
on("#check-profile", "change", () => enqueue(items));
on("#check-teach", "click", teach);
on("#check-save", "click", csv);
on("#check-clear", "click", () => { [items, waiting, filter] = [[], [], "all"]; render(); });
