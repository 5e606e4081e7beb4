// Teaching, and looking after the examples.

import { download, get, post } from "./api.js";
import { $, count, dialog, h, on, save } from "./dom.js";
import { propose } from "./enrolment.js";
import { accept, paint, whenSeen } from "./files.js";
import { labels, report } from "./words.js";

const chosen = { real: [], fake: [] };
const opened = new Set();

function tally() {
  for (const side of ["real", "fake"]) $(`#teach-${side} output`).textContent = chosen[side].length ? count(chosen[side].length, "file") : "";
  $("#teach-review").disabled = !chosen.real.length && !chosen.fake.length;
}

function clear() {
  chosen.real = [];
  chosen.fake = [];
  tally();
}

async function change(title, path, query, body) {
  const reply = await post(path, query, body);
  await enter();
  const undo = path !== "rollback"
    ? h("button", { onclick: () => change("Undone", "rollback", { profile: reply.profile }) }, "Undo")
    : !query.redo && h("button", { onclick: () => change("Redone", "rollback", { profile: reply.profile, redo: true }) }, "Redo");
  dialog(title, report(reply), h("div", { class: "row" }, undo));
}

function relabel(profile, example) {
  const input = h("input", { value: example.label, list: "label-names", required: "", maxlength: 100 });
  const submit = (event) => {
    event.preventDefault();
    return change("Relabelled", "relabel", { profile, example: example.id, label: input.value });
  };
  dialog(example.name, h("form", { class: "row", onsubmit: submit }, h("label", { class: "inline" }, "Label", input), h("button", { class: "primary" }, "Save")));
  input.select();
}

function tile(profile, example) {
  const canvas = h("canvas", { width: 1, height: 1 }), name = example.name.split("/").pop();
  const node = h("li", {}, h("div", { class: `tile ${example.label === "real" ? "real" : "fake"}` },
    canvas, h("span", { class: "verdict" }, example.label), h("small", { title: example.name }, name),
    h("div", { class: "row" },
      h("button", { "aria-label": `Relabel ${name}`, onclick: () => relabel(profile, example) }, "Relabel"),
      h("button", { "aria-label": `Remove ${name}`, onclick: () => change("Removed", "remove", { profile, example: example.id }) }, "Remove"))));
  whenSeen(node, async () => paint(canvas, await download("example", { profile, id: example.id }), { side: 280, square: true }));
  return node;
}

function card({ profile, revision, profile_hash: hash, labels: counts }) {
  const gallery = h("ul", { class: "gallery" });
  const details = h("details", { ontoggle: async () => {
    details.open ? opened.add(profile) : opened.delete(profile);
    if (details.open) gallery.replaceChildren(...(await get("examples", { profile })).examples.map((example) => tile(profile, example)));
  } }, h("summary", {}, `Examples: ${labels(counts)}`), gallery);
  details.open = opened.has(profile);
  const remove = () => dialog(`Remove the profile “${profile}”?`, h("p", {}, "Devices that name it will get an error."),
    h("div", { class: "row" }, h("button", { class: "primary fake", onclick: () => change("Removed", "remove", { profile, all: true }) }, "Remove it")));
  return h("article", { class: "card" },
    h("div", { class: "row spread" },
      h("div", {}, h("h2", {}, profile), h("small", {}, `revision ${revision} · ${hash}`)),
      h("div", { class: "row" },
        h("button", { onclick: () => change("Undone", "rollback", { profile }) }, "Undo last change"),
        h("button", { onclick: async () => save(await download("export", { profile }), `${profile}.zip`) }, "Export"),
        h("button", { onclick: remove }, "Remove…"))),
    details);
}

export async function enter() {
  const { profiles } = await get("profiles");
  $("#profile-names").replaceChildren(...profiles.map(({ profile }) => h("option", {}, profile)));
  $("#profile-list").replaceChildren(...(profiles.length ? profiles.map(card) : [h("p", { class: "faint" }, "Nothing is enrolled, so the built-in profile answers.")]));
}

for (const side of ["real", "fake"]) accept($(`#teach-${side}`), (files) => { chosen[side].push(...files); tally(); });
on("#teach-clear", "click", clear);
on("#teach-review", "click", () => {
  const label = { real: "real", fake: $("#teach-label").value.trim() || "fake" };
  const examples = ["real", "fake"].flatMap((side) => chosen[side].map((each) => ({ ...each, label: label[side] })));
  return propose($("#teach-profile").value.trim() || "default", examples, () => { clear(); return enter(); });
});
on("#import", "change", ({ target }) => {
  const [file] = target.files;
  target.value = "";
  return change("Imported", "import", {}, file);
});
