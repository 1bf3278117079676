// An item's tracks on one time axis, which zooms and pans, with the cursor over them.

import { byId, element } from "./dom.js";
import { pictureRow, ruler, spansRow, waveRow } from "./lanes.js";
import { Tiles } from "./tiles.js";

const FIRST_SECONDS = 60; // A recording of more than twice this length opens at its start.
const LEAST_SECONDS = 0.02;
const SHARES = { wave: "minmax(36px, 1fr)", spectrogram: "minmax(56px, 2.2fr)", matrix: "minmax(48px, 1.2fr)" }; // Of the height.
const place = byId("timeline");

/** A transcript of the whole item already stands above the timeline. */
function repeatsText({ labels: [[start, end, label], second] }, item) {
  return !second && start < 0.05 && end > item.seconds - 0.05 && item.texts.some(([, text]) => text === label);
}

function rowsOf(track, tiles, item) {
  if (track.style === "spans") return repeatsText(track, item) ? [] : [spansRow(track)];
  if (track.style === "curve") return [waveRow(track.name, tiles, 0)];
  if (track.style === "matrix") return [pictureRow(track.name, track.shape.join(" × "), "matrix", tiles, 0)];
  return Array.from({ length: track.channels }, (_, channel) => [
    waveRow(track.channels > 1 ? `channel ${channel}` : track.name, tiles, channel),
    pictureRow("spectrum", `0–${track.rate / 2000} kHz`, "spectrogram", tiles, channel),
  ]).flat();
}

export class Timeline {
  #time = 0;
  #frame = 0;
  #timer = 0;

  /** `seek` is called with the seconds of a click. */
  constructor(item, seek) {
    this.seconds = item.seconds;
    this.view = { start: 0, span: item.seconds > 2 * FIRST_SECONDS ? FIRST_SECONDS : item.seconds, width: 0 };
    const tiles = item.tracks.map((track, at) => track.rate && new Tiles(item.at, at, track, () => this.redraw()));
    this.tiles = tiles.filter(Boolean);
    const rows = item.tracks.flatMap((track, at) => rowsOf(track, tiles[at], item));
    // The labels come first, where no number of channels can push them out of sight.
    this.rows = [ruler(), ...rows.filter(({ style }) => style === "spans"), ...rows.filter(({ style }) => style !== "spans")];
    this.cursor = element("div", { id: "cursor" });
    const oninput = () => this.#show(Number(this.pan.value), this.view.span);
    this.pan = element("input", { id: "pan", type: "range", step: "any", "aria-label": "Where the view starts", oninput });
    for (const { lane } of this.rows) {
      lane.onclick = (event) => seek(this.#secondsAt(event));
      lane.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    }
    place.style.gridTemplateRows = ["auto", ...this.rows.map(({ style }) => SHARES[style] ?? "auto")].join(" ");
    place.replaceChildren(this.pan, ...this.rows.flatMap(({ label, lane }) => [label, lane]), element("div", { id: "cursor-room" }, this.cursor));
    this.resizing = new ResizeObserver(() => this.#show(this.view.start, this.view.span));
    for (const { lane } of this.rows) this.resizing.observe(lane);
  }

  close() {
    this.resizing.disconnect();
    clearTimeout(this.#timer);
    cancelAnimationFrame(this.#frame);
    for (const tiles of this.tiles) tiles.request(null);
    place.replaceChildren();
  }

  #secondsAt(event) {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    return this.view.start + ((event.clientX - left) / width) * this.view.span;
  }

  /** A pinch, or the wheel with Ctrl, zooms. Sideways, or with Shift, it pans. */
  #wheel(event) {
    const sideways = event.shiftKey ? event.deltaX + event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) ? event.deltaX : 0;
    if (event.ctrlKey || event.metaKey) this.zoom(2 ** Math.max(-1, Math.min(1, event.deltaY / 100)), this.#secondsAt(event));
    else if (sideways) this.#show(this.view.start + (sideways / this.view.width) * this.view.span, this.view.span);
    else return;
    event.preventDefault();
  }

  #show(start, span) {
    const isFirst = !this.view.width;
    this.view = { start: Math.max(0, Math.min(start, this.seconds - span)), span, width: this.rows[0].lane.clientWidth };
    Object.assign(this.pan, { disabled: span >= this.seconds, max: this.seconds - span, value: this.view.start });
    this.pan.style.setProperty("--share", `${(span / this.seconds) * this.view.width}px`);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.tiles.forEach((tiles) => tiles.request(this.view)), isFirst ? 0 : 80);
    this.redraw();
  }

  redraw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => {
      if (this.view.width) for (const row of this.rows) row.draw(this.view);
      this.moveCursor(this.#time, false);
    });
  }

  #sees(seconds) {
    return seconds >= this.view.start && seconds <= this.view.start + this.view.span;
  }

  /** The point `around` stays where it is. By default, that is the cursor if it is in view. */
  zoom(factor, around = this.#sees(this.#time) ? this.#time : this.view.start + this.view.span / 2) {
    const span = Math.min(this.seconds, Math.max(LEAST_SECONDS, this.view.span * factor));
    this.#show(around - ((around - this.view.start) * span) / this.view.span, span);
  }

  /** The view follows a cursor that leaves it, and with `jumps` one that was outside it before. */
  moveCursor(seconds, jumps) {
    const wasSeen = this.#sees(this.#time);
    this.#time = Math.min(seconds, this.seconds);
    if (!this.#sees(this.#time) && (jumps || wasSeen)) this.#show(this.#time - this.view.span / 20, this.view.span);
    this.cursor.style.left = `${((this.#time - this.view.start) / this.view.span) * 100}%`;
  }
}
