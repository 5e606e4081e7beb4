// Signing in, and moving between the pages.

import { get, session } from "./api.js";
import * as board from "./board.js";
import * as check from "./check.js";
import { $, alert, guarded, on } from "./dom.js";
import * as history from "./history.js";
import * as profiles from "./profiles.js";

const PAGES = { check, profiles, history, board };

function show(page) {
  for (const name of Object.keys(PAGES)) {
    $(`#${name}`).hidden = name !== page;
    $(`nav [href="#${name}"]`).ariaCurrent = name === page ? "page" : null;
  }
  $("#sign-in").hidden = Boolean(page);
  $("nav").hidden = $("#sign-out").hidden = !page;
  $("#dialog").close();
}

async function route() {
  alert("");
  if (location.hash.startsWith("#token=")) {
    session.token = decodeURIComponent(location.hash.slice(7));
    window.history.replaceState(null, "", "#check"); // the token leaves the address bar
  }
  if (!session.token) return show(null);
  if ((await get("token")).role !== "operator") {
    dispatchEvent(new Event("signed-out"));
    return alert("That is a device's token, which may only ask. The console needs an operator's.");
  }
  const page = Object.hasOwn(PAGES, location.hash.slice(1)) ? location.hash.slice(1) : "check";
  show(page);
  await PAGES[page].enter();
}

addEventListener("signed-out", () => { session.token = null; show(null); });
addEventListener("hashchange", guarded(route));
// A file that misses its drop zone must not replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
on("#sign-out", "click", () => { session.token = null; location.reload(); });
on("#sign-in", "submit", (event) => {
  event.preventDefault();
  session.token = $("#token").value.trim();
  $("#token").value = "";
  return route();
});
guarded(route)();
