// Ties the parts together: a change of the state asks the server, and its answers are shown.

import { byId, count, element, icon, plural, showMessage, showState } from "./dom.js";
import { audio, loadedKey, redrawItem, showItem, step, togglePlaying, zoom } from "./item.js";
import { listenToKeys } from "./keys.js";
import { downloadMarked, isMarked, startMarks, toggleMark } from "./marks.js";
import { showOverview } from "./overview.js";
import { Unreachable, ask, latestAnswer } from "./server.js";
import { change, filtersOf, isOpen, onChange, opening, queryOf, refine, state } from "./state.js";
import { decorateRows, lastPage, revealOpenRow, showTable, shownPage, turnTo } from "./table.js";
import { compareAsIn } from "./texts.js";

const FIELDS = ["search", "where", "sort"];
const askRows = latestAnswer("rows");
const askOverview = latestAnswer("overview");
let playsNext = false; // Whether the item that is being opened starts to play.
const waitingForRows = [];
let moved = Promise.resolve(); // Keys act in their order, although a step to another page takes a while.
let closedAt = null; // The position of the item that was open last.

const rowsShown = () => byId("list").ariaBusy === "true" && new Promise((go) => waitingForRows.push(go));
const openKey = () => shownPage().rows.find(isOpen)?.key ?? loadedKey() ?? null;
const move = (direction) => (moved = moved.then(() => openNeighbour(direction)));
const markOpenItem = () => (moved = moved.then(() => toggleMark(openKey())));

function decorate() {
  const isPlaying = !audio.paused;
  decorateRows(isPlaying);
  byId("play").replaceChildren(icon(isPlaying ? "pause" : "play"));
  byId("play").ariaLabel = isPlaying ? "Pause" : "Play";
  byId("mark").disabled = openKey() === null;
  byId("mark").ariaPressed = byId("mark").classList.toggle("marked", isMarked(openKey()));
  byId("mark").lastElementChild.textContent = isMarked(openKey()) ? "Marked" : "Mark";
}

function open(row, plays) {
  playsNext = plays;
  change(opening(row), true);
  revealOpenRow(true);
}

const playRow = (row) => (isOpen(row) ? togglePlaying() : open(row, true));

/** Open the next or the previous row, also on another page. Playing goes on there. */
async function openNeighbour(direction) {
  const wasPlaying = playsNext || !audio.paused || audio.ended;
  await rowsShown();
  const { rows, page } = shownPage();
  const current = rows.findIndex(state.item || state.at ? isOpen : (row) => row.at === closedAt);
  let row = rows[current < 0 ? 0 : current + direction];
  if (!row && page + direction >= 0 && page + direction <= lastPage()) {
    turnTo(page + direction);
    await rowsShown();
    row = shownPage().rows.at(direction > 0 ? 0 : -1);
  }
  if (row) open(row, wasPlaying);
}

function showChips() {
  const chip = (text, changes) =>
    element("button", { title: "Remove this filter", onclick: () => refine(changes) }, element("code", { dir: "ltr" }, text), icon("close"));
  const offer = (sort) =>
    element("button", { class: "offer", onclick: () => refine({ sort, down: "1" }) }, "Worst first by", element("code", {}, sort));
  byId("chips").replaceChildren(
    ...(state.damaged ? [chip("damaged items", { damaged: "" })] : []),
    ...state.and.map((where) => chip(where, { and: state.and.filter((other) => other !== where) })),
    ...(state.sort ? [] : (shownPage().error_rates ?? []).slice(0, 4).map(offer)),
  );
}

function showProblem(error) {
  const isOurs = error && !(error instanceof Unreachable);
  if (!isOurs && (error || !byId("alert").dataset.stays)) showMessage(byId("alert"), error?.message);
  showMessage(byId("problem"), isOurs && error.message);
  const culprit = isOurs && (error.message.startsWith("sort=") || !state.where ? "sort" : "where");
  for (const id of FIELDS) byId(id).ariaInvalid = id === culprit && Boolean(state[id]);
  byId("list").classList.toggle("outdated", Boolean(error));
}

async function refreshRows() {
  byId("list").ariaBusy = true;
  try {
    showTable(await askRows({ ...queryOf(state), page: Math.max(0, parseInt(state.page) - 1 || 0) }), playRow);
    showProblem(null);
    decorate();
  } catch (error) {
    showProblem(error);
    byId("download").disabled = true;
    if (!shownPage().columns) showState(byId("notice"), "Nothing to show");
  }
  byId("list").ariaBusy = false;
  showChips();
  revealOpenRow(false);
  for (const go of waitingForRows.splice(0)) go();
}

/** A filter that fails is told beside the table, and the overview stays as it was. */
const refreshOverview = () => askOverview(filtersOf(state)).then(showOverview, () => {});

function follow(before) {
  const differs = (part) => !before || JSON.stringify(part(before)) !== JSON.stringify(part(state));
  for (const id of FIELDS) if (differs((one) => one[id]) && byId(id).value !== state[id]) byId(id).value = state[id];
  if (differs((one) => [queryOf(one), one.page])) {
    [closedAt, byId("scroller").scrollTop] = [null, 0];
    refreshRows();
    showChips();
  }
  const comparesAnew = differs((one) => one.sort) && compareAsIn(state.sort);
  if (differs(filtersOf)) refreshOverview();
  if (comparesAnew || differs((one) => [one.item, one.at])) {
    showItem(shownPage().rows.find(isOpen), playsNext).then(() => {
      playsNext = false;
      decorate();
    });
    revealOpenRow(false);
  }
  decorate();
}

/** Until the set is loaded, ask how far that is, and show the rows that have come. */
async function watchLoading(version) {
  const status = await (await ask("status")).json();
  const [bar, text] = byId("work").children;
  byId("work").hidden = !status.work;
  Object.assign(bar, { max: status.total, value: status.done });
  text.textContent = status.done < status.total ? `${status.work}: ${count(status.done)} of ${count(status.total)}` : `${status.work}…`;
  showMessage(byId("damaged"), status.damaged && plural(status.damaged, "damaged item"));
  if (status.failure) {
    showMessage(byId("alert"), `Not all items could be loaded: ${status.failure}`);
    byId("alert").dataset.stays = "true";
  }
  if (version === undefined) {
    document.title = `${status.name} · shar-browse`;
    byId("name").textContent = status.name;
    startMarks(status.identity, decorate);
    onChange(follow);
    follow(null);
  } else if (status.version !== version) {
    refreshRows();
    refreshOverview();
  }
  if (status.work) setTimeout(() => watchLoading(status.version).catch(showProblem), 300);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  redrawItem();
}

function startTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => setTheme(localStorage.getItem("shar-browse theme") ?? (system.matches ? "dark" : "light"));
  system.onchange = apply;
  byId("theme").onclick = () => {
    localStorage.setItem("shar-browse theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
    apply();
  };
  apply();
}

function applyFields() {
  const [search, where, sort] = FIELDS.map((id) => byId(id).value);
  refine({ search, where, sort, down: sort === state.sort ? state.down : "", damaged: "" });
}

let typing;
let isPressing = false;
addEventListener("pointerdown", () => (isPressing = true));
addEventListener("pointerup", () => (isPressing = false));
byId("search").oninput = ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => refine({ search: target.value, damaged: "" }, Boolean(state.search)), 250);
};
byId("where").onchange = byId("sort").onchange = () => {
  // New rows would take away what the pointer is just pressing.
  if (isPressing) addEventListener("pointerup", () => setTimeout(applyFields), { once: true });
  else applyFields();
};
byId("query").onsubmit = (event) => {
  event.preventDefault();
  clearTimeout(typing);
  applyFields();
};

function closeItem() {
  closedAt = shownPage().rows.find(isOpen)?.at ?? closedAt;
  change({ item: "", at: "" }, true);
}

const showHelp = () => byId("help-dialog").showModal();
const focusOn = (id) => () => byId(id).select();
byId("damaged").onclick = () => refine({ damaged: "1", search: "", where: "", and: [], sort: "", down: "" });
byId("mark").onclick = markOpenItem;
byId("next").onclick = () => move(1);
byId("previous").onclick = () => move(-1);
byId("close").onclick = closeItem;
byId("help").onclick = showHelp;
for (const event of ["play", "pause", "emptied"]) audio.addEventListener(event, decorate);

listenToKeys({
  j: () => move(1),
  ArrowDown: () => move(1),
  k: () => move(-1),
  ArrowUp: () => move(-1),
  " ": () => (state.item || state.at ? togglePlaying() : shownPage().rows.length && open(shownPage().rows[0], true)),
  m: markOpenItem,
  d: () => moved.then(downloadMarked),
  "]": () => turnTo(shownPage().page + 1),
  "[": () => turnTo(shownPage().page - 1),
  ArrowRight: () => step(1),
  ArrowLeft: () => step(-1),
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
  0: () => zoom(Infinity),
  "/": focusOn("search"),
  w: focusOn("where"),
  s: focusOn("sort"),
  o: () => byId("overview").querySelector("button:enabled")?.focus(),
  Escape: closeItem,
  "?": showHelp,
});

startTheme();
watchLoading().catch((error) => {
  showProblem(error);
  showState(byId("notice"), "Nothing to show");
});
