// Building the page. Text from a rig or a board is only ever set as text.

export const $ = (id) => document.getElementById(id);

/** An element. Its children are elements or plain text, never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Replace children only if their data has changed, so that focus, selection and screen readers are left in peace. */
export function fill(container, items, make) {
  const key = JSON.stringify(items);
  if (container.filledWith !== key) container.replaceChildren(...items.flatMap(make));
  container.filledWith = key;
}

/** Likewise for text. */
export function write(node, words) {
  if (node.textContent !== words) node.textContent = words;
}

let fading;

/** Answer what the user has just done. The tone is good, warn or bad. */
export function tell(words, tone) {
  Object.assign($("answer"), { textContent: words, className: tone, hidden: false });
  clearTimeout(fading);
  fading = setTimeout(() => ($("answer").hidden = true), tone === "good" ? 2500 : 8000);
}
