// The open item, and the one player.

import { byId, clock, element, shortNumber, showState } from "./dom.js";
import { Unreachable, ask, latestAnswer, parameters } from "./server.js";
import { state } from "./state.js";
import { textsOf } from "./texts.js";
import { Timeline } from "./timeline.js";

const askItem = latestAnswer("item");
export const audio = document.body.appendChild(element("audio", { preload: "none" }));
let item = null;
let timeline = null;
let sounds = [];

export const loadedKey = () => item?.key;
export const zoom = (factor) => timeline?.zoom(factor);
export const redrawItem = () => timeline?.redraw();

function showTime(jumps) {
  timeline?.moveCursor(audio.currentTime, jumps);
  byId("clock").textContent = item?.seconds ? (sounds.length ? `${clock(audio.currentTime)} / ` : "") + clock(item.seconds) : "";
}

function followPlayer() {
  showTime(false);
  if (!audio.paused) requestAnimationFrame(followPlayer);
}

function seek(seconds) {
  audio.currentTime = Math.max(0, Math.min(seconds, item.seconds));
  showTime(true);
}

export const step = (direction) => timeline && seek(audio.currentTime + (direction * timeline.view.span) / 10);

function play() {
  // A refusal is either an interruption, which is no fault, or comes with an error event.
  if (sounds.length) audio.play().catch(() => {});
}

export const togglePlaying = () => (audio.paused ? play() : audio.pause());

function showFault(heading, message) {
  byId("item-notice").classList.add("bad");
  showState(byId("item-notice"), heading, element("p", {}, message));
}

/** The player does not tell why it failed, so the same stretch is asked for again. */
async function explainFailure() {
  const [failed, sound] = [item, sounds[byId("listen").selectedIndex]];
  const number = Math.floor((audio.currentTime * failed.tracks[sound.track].rate) / 2 ** 20);
  const reason = await ask("tile", { at: failed.at, track: sound.track, level: 12, number }).then(
    () => "The browser cannot play this audio.",
    (error) => error.message,
  );
  audio.pause();
  if (item === failed) showFault("This audio does not play", reason);
}

function listenTo(sound) {
  audio.src = `audio?${parameters({ at: item.at, track: sound.track, channel: sound.channel })}`;
}

function soundsOf(tracks) {
  return tracks.flatMap(({ style, name, channels }, track) => {
    if (style !== "sound") return [];
    const each = Array.from({ length: channels }, (_, channel) => ({ track, channel, label: `${name}, channel ${channel}` }));
    return channels > 1 ? [{ track, label: `${name}, all channels` }, ...each] : [{ track, label: name }];
  });
}

function clear() {
  timeline?.close();
  [item, timeline, sounds] = [null, null, []];
  audio.removeAttribute("src");
  audio.load();
  for (const id of ["texts", "values"]) byId(id).replaceChildren();
  showState(byId("item-notice"), "");
}

function show(found, texts) {
  [item, sounds] = [found, soundsOf(found.tracks)];
  byId("texts").replaceChildren(...texts);
  const pair = ([name, value]) =>
    element("div", {}, element("dt", { dir: "auto" }, name), element("dd", { dir: "auto" }, typeof value === "number" ? shortNumber(value) : String(value)));
  byId("values").replaceChildren(...item.values.map(pair));
  byId("listen").replaceChildren(...sounds.map(({ label }) => element("option", {}, label)));
  if (sounds.length) listenTo(sounds[0]);
  if (item.seconds) timeline = new Timeline(item, seek);
  else showState(byId("item-notice"), "This item has no audio and no frames");
}

/** Open the item that the state names, or close the one that is open. Its `row`, if known, saves a search. */
export async function showItem(row, startsPlaying) {
  const pane = byId("item");
  pane.hidden = !state.item && !state.at;
  pane.setAttribute("aria-busy", !pane.hidden);
  audio.pause();
  byId("key").textContent = state.item || `Item ${state.at}`;
  if (!item) showState(byId("item-notice"), "Loading…");
  byId("item-notice").classList.remove("bad");
  item = null;
  try {
    const found = await askItem(pane.hidden ? null : row ? { at: row.at } : { key: state.item, at: state.at });
    const texts = found && (await textsOf(found));
    clear();
    if (found) show(found, texts);
    if (found) byId("key").textContent = found.key;
    if (startsPlaying) play();
  } catch (error) {
    clear();
    showFault(error instanceof Unreachable ? "This item cannot be fetched" : "This item cannot be read", error.message);
  }
  pane.setAttribute("aria-busy", false);
  byId("play").hidden = !sounds.length;
  byId("listen").hidden = sounds.length < 2;
  byId("zoom").hidden = !timeline;
  pane.classList.toggle("brief", !timeline);
  showTime(false);
}

audio.addEventListener("play", followPlayer);
audio.addEventListener("error", () => item && explainFailure());
byId("play").onclick = togglePlaying;
byId("zoom-in").onclick = () => zoom(0.5);
byId("zoom-out").onclick = () => zoom(2);
byId("zoom-all").onclick = () => zoom(Infinity);
byId("listen").onchange = ({ target }) => {
  const [time, wasPlaying] = [audio.currentTime, !audio.paused];
  listenTo(sounds[target.selectedIndex]);
  audio.currentTime = time;
  if (wasPlaying) play();
};
