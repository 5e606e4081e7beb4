// One result, opened: why, what the file declares, a clip's timeline, and marking a mistake.

import { post } from "./api.js";
import { dialog, h } from "./dom.js";
import { paint } from "./files.js";
import { badge, declared, percent, sentence } from "./words.js";

export function open(item, { profile, mark, step }) {
  const { reply } = item;
  const steps = h("div", { class: "row" }, h("button", { onclick: () => step(-1) }, "← Previous"), h("button", { onclick: () => step(1) }, "Next →"));
  const node = reply ? dialog(item.name, ...judged(item, profile, mark, steps)) : dialog(item.name, h("p", {}, `This file was not judged. ${item.error}`), steps);
  node.onkeydown = ({ key, target }) => {
    if (target.tagName !== "INPUT" && target.tagName !== "VIDEO" && key.startsWith("Arrow")) step({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0);
  };
}

function judged(item, profile, mark, steps) {
  const { reply, file } = item, canvas = h("canvas", { role: "img", "aria-label": "The picture, with its faces framed" });
  const claims = declared(reply.provenance), first = reply.timeline?.[0];
  paint(canvas, file, { faces: (first ?? reply).faces, time: first?.time, side: 900 });
  const why = h("button", { onclick: async () => {
    why.disabled = true;
    const { picture, summary } = await post("explain", { profile }, file).finally(() => { why.disabled = false; });
    canvas.replaceWith(h("img", { src: `data:image/png;base64,${picture}`, alt: summary }));
    why.remove();
    steps.lastChild.focus();
  } }, "Show why");
  return [
    h("p", {}, badge(reply), ` · ${percent(reply.p_fake)} likely to be fake. ${sentence(reply)}`),
    canvas,
    reply.timeline && timeline(reply, (moment) => paint(canvas, file, { faces: moment.faces, time: moment.time, side: 900 })),
    claims.length > 0 && h("div", {}, h("h3", {}, "What the file says of itself"), h("ul", {}, claims.map((text) => h("li", {}, text)))),
    h("div", { class: "row spread" }, reply.timeline ? h("span") : h("div", { class: "row" }, why, corrections(item, mark)), steps),
  ];
}

function corrections(item, mark) {
  const buttons = [["real", "It is real"], ["fake", "It is fake"], ["faceswap", "It is a face swap"]].map(([label, text]) =>
    h("button", { "aria-pressed": item.label === label, onclick: ({ target }) => {
      mark(item.label === label ? null : label);
      for (const button of buttons) button.setAttribute("aria-pressed", button === target && item.label !== null);
    } }, text));
  return buttons;
}

function timeline(reply, show) {
  const told = (moment) => `${moment.time.toFixed(1)} s: ${moment.verdict}, ${percent(moment.p_fake)}`;
  const caption = h("small", { role: "status" }, "Each bar is a sampled frame: the taller, the likelier a fake. Choose one to see it.");
  const bars = reply.timeline.map((moment) => h("button", {
    class: moment.verdict, title: told(moment), "aria-label": told(moment), style: { height: percent(moment.p_fake) },
    onclick: () => { caption.textContent = told(moment); return show(moment); },
  }));
  const tracks = reply.tracks.filter((track) => track.frames > 1).map((track) =>
    h("li", {}, `A face from ${track.start.toFixed(1)} s to ${track.end.toFixed(1)} s: `, badge(track)));
  return [h("div", { class: "timeline", role: "group", "aria-label": "Timeline" }, bars), caption, tracks.length > 0 && h("ul", {}, tracks)];
}
