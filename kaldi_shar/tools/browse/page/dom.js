// Making elements and writing numbers. Strings only ever become text nodes, so a transcript cannot become markup.

export const byId = (id) => document.getElementById(id);

/** `settings` has attributes, `on...` listeners and `style` properties. False and null leave one out. */
export function element(tag, settings = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(settings)) {
    if (value === false || value == null) continue;
    if (name === "style") Object.assign(made.style, value);
    else if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else made.setAttribute(name, value);
  }
  made.append(...children.flat().filter((child) => child !== false && child != null));
  return made;
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#icon-${name}`);
  svg.append(use);
  return svg;
}

/** Fill a `.state` element with a heading and what follows it, or hide it. */
export function showState(place, heading, ...rest) {
  place.hidden = !heading;
  place.replaceChildren(...(heading ? [element("h2", {}, heading), ...rest] : []));
}

/** Show a message in an element, or hide that if there is none. */
export function showMessage(place, message) {
  place.hidden = !message;
  place.textContent = message ?? "";
}

export const count = (number) => number.toLocaleString("en-US");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function shortNumber(number) {
  if (Number.isInteger(number)) return String(number);
  return Math.abs(number) >= 1000 ? number.toFixed(1) : String(Number(number.toPrecision(4)));
}

/** As 1:02:03.4, with the hours only where there are any. */
export function clock(seconds, decimals = 2) {
  const rounded = Number(seconds.toFixed(decimals));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const rest = (rounded % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

/** Make a group of buttons one stop for Tab, within which the arrow keys move. */
export function withArrowKeys(group) {
  const buttons = [...group.querySelectorAll("button:enabled")];
  buttons.forEach((button, at) => (button.tabIndex = at ? -1 : 0));
  group.addEventListener("keydown", (event) => {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    event.stopPropagation();
    buttons[buttons.indexOf(event.target) + step]?.focus();
  });
  return group;
}

/** Replace an element's children. If one had the focus, that goes to the new one with the same `data-id`. */
export function replaceKeepingFocus(parent, children) {
  const id = parent.contains(document.activeElement) && document.activeElement.dataset.id;
  parent.replaceChildren(...children);
  if (id) parent.querySelector(`[data-id="${CSS.escape(id)}"]`)?.focus({ preventScroll: true });
}
