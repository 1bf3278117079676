// The marked keys, and the lists that can be downloaded. The browser keeps the marks, since the server only reads.

import { byId, count, element, icon, showMessage } from "./dom.js";
import { ask, bytesOf } from "./server.js";
import { addressWith, queryOf, state } from "./state.js";

const MOST_LISTED = 500;
let storageName = "";
let marked = new Set();
let listener = () => {};

export const isMarked = (key) => marked.has(key);

function show() {
  byId("marks").lastElementChild.textContent = `${count(marked.size)} marked`;
  byId("marks").classList.toggle("marked", marked.size > 0);
  byId("download-marks").disabled = byId("clear-marks").disabled = !marked.size;
  const line = (key) =>
    element(
      "li",
      {},
      element("a", { href: addressWith({ item: key, at: "" }), dir: "auto", onclick: () => byId("marks-dialog").close() }, key),
      element("button", { class: "plain", "aria-label": `Unmark ${key}`, onclick: () => toggleMark(key) }, icon("close")),
    );
  const rest = marked.size - MOST_LISTED;
  const note = marked.size ? rest > 0 && `and ${count(rest)} more` : "Nothing is marked. Open an item and press m.";
  byId("marked").replaceChildren(...[...marked].slice(0, MOST_LISTED).map(line), ...(note ? [element("li", {}, note)] : []));
  listener();
}

function restore() {
  marked = new Set(JSON.parse(localStorage.getItem(storageName) ?? "[]"));
  show();
}

function keep() {
  show();
  localStorage.setItem(storageName, JSON.stringify([...marked]));
}

export function toggleMark(key) {
  if (key == null) return;
  if (!marked.delete(key)) marked.add(key);
  keep();
}

function save(name, blob) {
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function downloadMarked() {
  // A reader of the list takes the first word of a line, which may be another item's key.
  const spaced = [...marked].find((key) => /[ \t-\r]/.test(key));
  showMessage(byId("alert"), spaced && `The key "${spaced}" has a space, so a list cannot name it; unmark it.`);
  if (spaced) byId("marks-dialog").close();
  else if (marked.size) save("marked.list", new Blob([...marked].flatMap((key) => bytesOf(`${key}\n`))));
  else byId("marks-dialog").showModal();
}

async function downloadFiltered() {
  try {
    save("filtered.list", await (await ask("keys", queryOf(state))).blob());
    showMessage(byId("alert"), "");
  } catch (error) {
    showMessage(byId("alert"), `No list was made: ${error.message}`);
  }
}

/** `identity` names the set. `changed` is called whenever the marks do, also in another tab. */
export function startMarks(identity, changed) {
  [storageName, listener] = [`shar-browse marks ${identity}`, changed];
  addEventListener("storage", restore);
  byId("marks").onclick = () => {
    show();
    byId("marks-dialog").showModal();
  };
  byId("download").onclick = downloadFiltered;
  byId("download-marks").onclick = downloadMarked;
  byId("clear-marks").onclick = () => {
    if (!confirm(`Forget all ${count(marked.size)} marks?`)) return;
    marked.clear();
    keep();
  };
  restore();
}
