// The keyboard. The help dialog in index.html lists these keys.

/** `actions` has a function for each key. A key that a field or a button has a use for stays theirs. */
export function listenToKeys(actions) {
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.metaKey || (event.ctrlKey && !event.altKey) || document.querySelector("dialog[open]")) return;
    if (event.altKey && key.startsWith("Arrow")) return;
    if (target.matches("input:not([type=range])")) {
      if (key !== "Escape") return;
      event.preventDefault(); // A search field would clear itself.
      return target.blur();
    }
    const isTheirs = key === " " ? target.matches("button") : key.startsWith("Arrow") && target.matches("select, input");
    if (isTheirs || !Object.hasOwn(actions, key)) return;
    event.preventDefault();
    actions[key]();
  });
  // A button that was clicked lets go of the focus, so that Space goes on playing and pausing.
  addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
}
