// Searching past verdicts.

import { download, get } from "./api.js";
import { $, h, on, save } from "./dom.js";
import { badge, percent } from "./words.js";

export const NOT_KEPT = "No history is kept. To keep one, set history_days in the board's settings and restart the daemon.";
let next;

function search() {
  const { text, verdict, since } = Object.fromEntries(new FormData($("#history-search")));
  return { text: text.trim(), verdict, since: since && new Date(`${since}T00:00`).getTime() / 1000 };
}

async function load(before) {
  const page = await get("history", { ...search(), before });
  const rows = page.entries.map((entry) => h("tr", {},
    h("td", {}, new Date(1000 * entry.time).toLocaleString()),
    h("td", {}, badge(entry), ` ${percent(entry.p_fake)}`),
    h("td", { title: entry.image_id }, entry.reference ?? entry.image_id.slice(0, 12)),
    h("td", {}, entry.profile),
    h("td", {}, entry.client)));
  $("#history-rows")[before ? "append" : "replaceChildren"](...rows);
  $("#history-note").textContent = !page.enabled ? NOT_KEPT : rows.length || before ? "" : "Nothing matches.";
  $("#history-save").disabled = !page.enabled;
  $("#history-more").hidden = !(next = page.next);
}

export const enter = () => load();

on("#history-search", "submit", (event) => { event.preventDefault(); return load(); });
on("#history-more", "click", () => load(next));
on("#history-save", "click", async () => save(await download("history.csv", search()), "history.csv"));
