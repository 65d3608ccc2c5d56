// One message a topic, so that each can go when its own trouble does.
import { $, element } from "./updates.js";

const shown = new Map();

export const isShown = (topic) => Boolean(shown.get(topic)?.isConnected);

export function unsay(topic) {
  shown.get(topic)?.remove();
  shown.delete(topic);
}

// `actions` maps the labels of buttons to what they do.
export function say(topic, text, actions = {}, className = "") {
  unsay(topic);
  const message = element("div", { className });
  message.append(element("p", { textContent: text }));
  for (const [textContent, onclick] of Object.entries(actions)) {
    message.append(element("button", { textContent, onclick }));
  }
  message.append(element("button", { textContent: "×", ariaLabel: "Dismiss", onclick: () => message.remove() }));
  shown.set(topic, message);
  $("messages").append(message);
}

// A trouble that goes on is told once, even if the message was dismissed.
export function warn(topic, text, actions) {
  if (shown.get(topic)?.firstChild.textContent !== text) say(topic, text, actions, "trouble");
}
