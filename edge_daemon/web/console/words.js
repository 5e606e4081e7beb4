// Replies in an editor's words.

import { h } from "./dom.js";

const REASONS = {
  borderline: "The evidence is too weak to say either way.",
  too_small: "It is too small to judge.",
  blank: "It is almost blank.",
  too_degraded: "It is too blurred or enlarged to judge.",
  unfamiliar: "It is unlike the pictures that the detector knows.",
  face_in_doubt: "The scene looks real, but a face in it cannot be cleared.",
  declared_ai: "It looks real, but the file itself says that AI made it.",
  no_face: "It has no face to judge.",
};
const MANIFESTS = {
  Trusted: "It is intact, and you trust the signer.",
  Valid: "It is intact, but nobody vouches for the signer: anyone can sign in any name.",
  Expired: "Its certificate has run out.",
  Invalid: "The file was changed after it was signed.",
};

export const percent = (p) => `${Math.min(99, Math.max(1, Math.round(100 * p)))}%`;

export const badge = (reply) => h("span", { class: `verdict ${reply.verdict}` }, reply.verdict);

export function sentence(reply) {
  if (reply.enrolled && !reply.reason) return "This file is one of the profile's examples, so it gets the label that you gave it.";
  if (reply.reason) return `${REASONS[reply.reason] ?? REASONS.borderline} Unsure is an answer: look for other evidence.`;
  if (reply.verdict === "real") return "It looks like a camera's picture.";
  if (reply.generator === "faceswap") return "A face in it looks swapped in.";
  return reply.generator && reply.generator !== "fake" ? `It looks made by AI, most like ${reply.generator}.` : "It looks made or altered by AI.";
}

export function declared({ generator, digital_source_type: type, gb_45438: label, c2pa }) {
  return [
    generator && `It says that it was made with ${generator.software}: ${generator.text}`,
    type && `Its source type is “${type}”.`,
    label && `It carries China's label for AI content: ${label.label}.`,
    c2pa && (c2pa.validation === "Unread"
      ? `It has a content credential that was not read: ${c2pa.problems[0]}.`
      : `It has a content credential in the name of “${c2pa.signer}”. ${MANIFESTS[c2pa.validation] ?? ""}`),
  ].filter(Boolean);
}

export const labels = (counts) => Object.entries(counts).map(([label, n]) => `${n} ${label}`).join(", ") || "no examples";

export function report(reply) {
  const list = (title, lines) => lines?.length > 0 && h("div", {}, h("h3", {}, title), h("ul", {}, lines.map((line) => h("li", {}, line))));
  return [
    h("p", {}, `The profile “${reply.profile}” ${reply.dry_run ? "would hold" : "now holds"} ${labels(reply.labels)}.`,
      reply.cv_accuracy != null && ` Left out in turn, ${Math.round(100 * reply.cv_accuracy)}% of them are judged right.`),
    list("Better", reply.better), list("Worse", reply.worse), list("Warnings", reply.warnings),
  ];
}
