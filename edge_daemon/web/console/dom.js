// Building the page. Text only ever goes in as text nodes, so no name can become markup.

export const $ = (selector) => document.querySelector(selector);

export function h(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), guarded(value));
    else node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

export const present = (children) => children.flat(2).filter((child) => child || child === 0);

export function alert(message) {
  const place = $("#dialog").open ? $("#dialog [role=alert]") : $("#banner");
  place.textContent = message;
  place.hidden = !message;
}

// An event's handler, whose failure is shown.
export const guarded = (action) => async (event) => {
  try {
    await action(event);
  } catch (error) {
    alert(error.message);
  }
};

export const on = (selector, type, action) => $(selector).addEventListener(type, guarded(action));

export function dialog(title, ...content) {
  const node = $("#dialog");
  const close = h("button", { onclick: () => node.close() }, "Close");
  node.onkeydown = null;
  node.replaceChildren(
    h("div", { class: "row spread heading" }, h("h2", { id: "dialog-title" }, title), close),
    h("p", { role: "alert", hidden: "", style: { color: "var(--fake)", whiteSpace: "pre-line" } }),
    ...present(content),
  );
  if (node.open) close.focus();
  else node.showModal();
  return node;
}

export function save(blob, name) {
  const link = h("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
