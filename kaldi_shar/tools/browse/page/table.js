// One page of the table.

import { byId, count, element, icon, replaceKeepingFocus, showState, withArrowKeys } from "./dom.js";
import { isMarked, toggleMark } from "./marks.js";
import { change, clearFilters, isOpen, opening, refine } from "./state.js";

const [head, body] = byId("table").children;
let shown = { rows: [] };

export const shownPage = () => shown;
export const lastPage = () => Math.max(0, Math.ceil(shown.count / shown.page_rows) - 1);
export const turnTo = (page) => page >= 0 && page <= lastPage() && change({ page: page ? String(page + 1) : "" });

/** A click sorts upwards, then downwards, and then not at all. */
function heading(column) {
  const isSorted = shown.sort === column.term;
  const next = isSorted && shown.descending ? { sort: "", down: "" } : { sort: column.term, down: isSorted ? "1" : "" };
  return element(
    "th",
    { class: column.kind, scope: "col", "aria-sort": isSorted && (shown.descending ? "descending" : "ascending") },
    element(
      "button",
      { "data-id": column.term, title: `Sort by ${column.name}`, onclick: () => refine(next) },
      element("span", { dir: "auto" }, column.name),
      isSorted && icon(shown.descending ? "down" : "up"),
    ),
  );
}

/** All numbers of a column get the same decimals, so that they line up. */
function formatFor(values) {
  const numbers = values.filter((value) => typeof value === "number");
  const largest = Math.max(...numbers.map(Math.abs));
  const decimals = numbers.every(Number.isInteger) ? 0 : largest >= 1000 ? 1 : largest >= 2 ? 2 : 3;
  return (value) => {
    if (typeof value !== "number") return String(value);
    return value && Math.abs(value) < 10 ** -decimals ? value.toExponential(0) : value.toFixed(decimals);
  };
}

function cell(value, kind, format) {
  if (value === null) return element("td", { class: `${kind} absent` }, "–");
  return element("td", { class: kind, title: String(value) }, element("div", { dir: kind !== "number" && "auto" }, format(value)));
}

function actions(row, play) {
  const button = (name, label, act) =>
    element("button", { class: `plain ${name}`, tabindex: -1, "aria-label": `${label} ${row.key}`, title: label, onclick: act }, icon(name));
  const only = (act) => (event) => {
    event.stopPropagation();
    event.currentTarget.closest("tr").focus({ preventScroll: true });
    act();
  };
  return element(
    "td",
    { class: "actions" },
    shown.has_audio && !row.fault && button("play", "Play", only(() => play(row))),
    row.key !== null && button("mark", "Mark", only(() => toggleMark(row.key))),
  );
}

function line(row, formats, play) {
  const cells = row.cells.map((value, at) => cell(value, shown.columns[at].kind, formats[at]));
  if (row.fault) {
    const kept = row.key === null || cells.length < 2 ? 0 : 1;
    const fault = element("div", {}, `Damaged: ${row.fault}`);
    cells.splice(kept, Infinity, element("td", { class: "fault", colspan: cells.length - kept, title: row.fault }, fault));
  }
  const open = () => change(opening(row), true);
  const onkeydown = (event) => event.key === "Enter" && open();
  return element("tr", { "data-id": `row ${row.at}`, onclick: open, onkeydown }, actions(row, play), cells);
}

/** Show which row is open, which is playing, and which are marked. */
export function decorateRows(isPlaying) {
  const current = shown.rows.findIndex(isOpen);
  shown.rows.forEach((row, at) => {
    const tr = body.children[at];
    tr.setAttribute("aria-current", at === current);
    tr.tabIndex = at === Math.max(current, 0) ? 0 : -1;
    tr.querySelector(".mark")?.classList.toggle("marked", isMarked(row.key));
    tr.querySelector(".mark")?.setAttribute("aria-pressed", isMarked(row.key));
    tr.querySelector(".play use")?.setAttribute("href", at === current && isPlaying ? "#icon-pause" : "#icon-play");
  });
}

export function revealOpenRow(takesFocus) {
  const tr = body.children[shown.rows.findIndex(isOpen)];
  const left = byId("scroller").scrollLeft;
  tr?.scrollIntoView({ block: "nearest" });
  byId("scroller").scrollLeft = left;
  if (takesFocus) tr?.focus({ preventScroll: true });
}

function showFooter() {
  const first = shown.page * shown.page_rows;
  byId("range").textContent = shown.count ? `${count(first + 1)}–${count(first + shown.rows.length)} of ${count(shown.count)}${shown.is_partial ? " so far" : ""}` : "";
  byId("page").value = shown.page + 1;
  byId("pages").textContent = `/ ${count(lastPage() + 1)}`;
  byId("previous-page").disabled = !shown.page;
  byId("next-page").disabled = shown.page >= lastPage();
  byId("download").disabled = !shown.count;
  byId("command").textContent = shown.command || "No command: --where would see the items before this view changes them.";
  byId("copy").hidden = !shown.command;
  byId("copy").textContent = "Copy";
}

/** `play` is called with a row whose button was pressed. */
export function showTable(answer, play) {
  shown = answer;
  const formats = shown.columns.map((_, at) => formatFor(shown.rows.map((row) => row.cells[at])));
  byId("table").style.setProperty("--prose-width", `${100 / shown.columns.filter(({ kind }) => kind === "prose").length}%`);
  const corner = element("th", { class: "actions", "aria-label": "Play and mark" });
  replaceKeepingFocus(head, [withArrowKeys(element("tr", {}, corner, shown.columns.map(heading)))]);
  replaceKeepingFocus(body, shown.rows.map((row) => line(row, formats, play)));
  showState(byId("notice"), !shown.count && "No item passes these filters", element("button", { onclick: clearFilters }, "Clear the filters"));
  showFooter();
}

byId("previous-page").onclick = () => turnTo(shown.page - 1);
byId("next-page").onclick = () => turnTo(shown.page + 1);
byId("page").onchange = ({ target }) => {
  const wanted = parseInt(target.value.replaceAll(",", ""));
  if (wanted > 0) turnTo(Math.min(wanted - 1, lastPage()));
  else target.value = shown.page + 1;
};
byId("copy").onclick = async ({ target }) => {
  await navigator.clipboard.writeText(shown.command);
  target.textContent = "Copied";
};
