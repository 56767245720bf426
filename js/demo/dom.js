/** An element with these properties. Children that are strings become text, never markup. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const byId = (id) => document.getElementById(id);

/** Three significant digits, or all of a larger whole number. */
export const figure = (value) => (value < 1000 ? Number(value.toPrecision(3)) : Math.round(value)).toLocaleString("en");

export const bytes = (count) => (count < 1e9 ? `${figure(count / 1e6)} MB` : `${figure(count / 1e9)} GB`);

/** Shows a message in this element, or hides it for none. */
export function say(node, message = "") {
  node.textContent = message;
  node.hidden = !message;
}
