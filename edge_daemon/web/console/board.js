// The board's health.

import { get } from "./api.js";
import { $, alert, count, guarded, h, on } from "./dom.js";
import { NOT_KEPT } from "./history.js";
import { badge } from "./words.js";

const HOUR = 3600, VERDICTS = ["fake", "unsure", "real"];

function span(seconds) {
  const [size, unit] = [[86400, "day"], [HOUR, "hour"], [60, "minute"], [1, "second"]].find(([each]) => seconds >= each || each === 1);
  return count(Math.floor(seconds / size), unit);
}

async function vitals() {
  const tile = (title, value, note) => h("div", { class: "card" }, h("dt", {}, title), h("dd", {}, h("strong", {}, value), h("small", {}, note)));
  let now;
  try {
    now = await get("status");
  } catch (error) {
    $("#vitals").replaceChildren(tile("Detector", "not answering", ""));
    throw error;
  }
  alert("");
  const { queue, latency_ms: { total }, temperature_c: heat, verdicts } = now;
  $("#vitals").replaceChildren(
    tile("Detector", now.board, `${now.engine} engine ${now.version}, up ${span(now.uptime_s)}`),
    tile("Load", `${queue.requests} waiting`, count(now.workers, "worker")),
    tile("An answer takes", total ? `${total.p50.toFixed(0)} ms` : "–", total ? `the slowest in 100: ${total.p99.toFixed(0)} ms` : "none yet"),
    tile("Memory", `${Math.round(now.resident_bytes / 2 ** 20)} MB`, `${count(now.cache.entries, "picture")} remembered`),
    tile("Temperature", heat === null ? "no sensor" : `${heat.toFixed(0)} °C`, heat >= 75 ? "a Pi slows down from 80" : ""),
    tile("Since the start", count(VERDICTS.reduce((sum, name) => sum + verdicts[name], 0), "verdict"), VERDICTS.map((name) => `${verdicts[name]} ${name}`).join(", ")),
  );
}

async function chart() {
  const first = (Math.floor(Date.now() / 1000 / HOUR) - 23) * HOUR, { enabled, counts } = await get("history", { since: first, bucket: HOUR });
  if (!enabled) return $("#chart").replaceChildren(h("p", { class: "faint" }, NOT_KEPT));
  const hours = Array.from({ length: 24 }, (_, at) => counts.filter(({ time }) => time === first + at * HOUR));
  const sum = (rows) => rows.reduce((total, row) => total + row.count, 0), most = Math.max(1, ...hours.map(sum));
  const clock = (at) => new Date(1000 * (first + at * HOUR)).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
  const of = (rows, name) => sum(rows.filter(({ verdict }) => verdict === name));
  const bars = hours.map((rows, at) => h("div", { title: `${clock(at)}: ${VERDICTS.map((name) => `${of(rows, name)} ${name}`).join(", ")}` },
    VERDICTS.map((name) => h("span", { class: name, style: { height: `${100 * of(rows, name) / most}%` } }))));
  $("#chart").replaceChildren(
    h("div", { class: "bars", role: "img", "aria-label": `Verdicts by the hour; at most ${most} in one` }, bars),
    h("div", { class: "row spread" }, h("small", {}, clock(0)), h("small", {}, "now")),
    h("div", { class: "row" }, VERDICTS.map((verdict) => h("span", {}, `${of(counts, verdict)} `, badge({ verdict })))),
  );
}

async function doctor() {
  $("#findings").replaceChildren(h("li", { class: "faint" }, "Checking…"));
  $("#findings").replaceChildren(...(await get("doctor")).findings.map(({ level, subject, text, remedy }) =>
    h("li", {}, h("span", { class: `verdict ${level === "FAULT" ? "fake" : level}` }, level.toLowerCase()), ` ${subject}: ${text}`,
      remedy && h("div", { class: "faint" }, `To mend: ${remedy}`))));
}

export const enter = () => Promise.all([vitals(), chart(), doctor()]);

on("#doctor-again", "click", doctor);
setInterval(guarded(() => !$("#board").hidden && !document.hidden && vitals()), 3000);
