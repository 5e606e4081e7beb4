// Enrolling in two steps: see what would change, then confirm.

import { post } from "./api.js";
import { $, alert, dialog, h, present } from "./dom.js";
import { report } from "./words.js";

// `examples` are [{label, name, file}]. `preview` lists image ids, and `describe` tells what would become of them.
export async function propose(profile, examples, done, { preview = [], describe = () => null } = {}) {
  const form = (ids) => {
    const data = new FormData();
    for (const { label, name, file } of examples) data.append(label, file, name);
    if (ids.length) data.append("?preview", ids.slice(0, 5000).join(" "));
    return data;
  };
  const waiting = h("p", { role: "status" }, "Trying these examples. Nothing is changed yet…");
  const node = dialog("What would change", waiting);
  let trial;
  try {
    trial = await post("enroll", { profile, dry_run: true }, form(preview));
  } catch (error) {
    waiting.remove();
    return alert(error.message);
  }
  if (!waiting.isConnected || !node.open) return;
  const confirm = h("button", { class: "primary", onclick: async () => {
    confirm.disabled = true;
    try {
      await post("enroll", { profile }, form([]));
    } finally {
      confirm.disabled = false;
    }
    $("#dialog").close();
    await done();
  } }, "Enrol them");
  waiting.replaceWith(...present([describe(trial.preview ?? {}), report(trial), h("div", { class: "row" }, confirm, h("small", {}, "It can be undone under Profiles."))]));
  confirm.focus();
}
