// Audio and frames come in tiles of 256 columns at each zoom, as a map does, so a long recording is never loaded whole.

import { ask } from "./server.js";

const COLUMNS = 256;
const MOST_LEVEL = 22;
const MOST_KEPT = 64;
const STOPS = [[6, 5, 26], [45, 17, 96], [114, 31, 129], [183, 55, 121], [241, 96, 93], [254, 175, 120], [252, 253, 191]];

const COLOURS = Array.from({ length: 256 }, (_, shade) => {
  const place = (shade / 256) * (STOPS.length - 1);
  const [low, high] = STOPS.slice(Math.floor(place));
  return [...low.map((part, at) => part + (high[at] - part) * (place % 1)), 255];
});

function picture(cells, height) {
  const image = new ImageData(COLUMNS, height);
  cells.forEach((shade, at) => {
    image.data.set(COLOURS[shade], 4 * ((height - 1 - (at % height)) * COLUMNS + Math.floor(at / height)));
  });
  const canvas = Object.assign(document.createElement("canvas"), { width: COLUMNS, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** The tiles of one track. `arrived` is called when there is more to draw, or a fault to show. */
export class Tiles {
  #kept = new Map();
  #waiting = new Map();
  fault = "";

  constructor(position, number, track, arrived) {
    Object.assign(this, { position, number, track, arrived });
  }

  #seconds(level) {
    return (COLUMNS * 2 ** level) / this.track.rate;
  }

  /** Those that give a view at least one column for each pixel. */
  #needed({ start, span, width }) {
    const level = Math.min(MOST_LEVEL, Math.max(0, Math.floor(Math.log2((span * this.track.rate) / width))));
    const end = Math.min(start + span, this.track.length / this.track.rate);
    const [first, last] = [Math.floor(start / this.#seconds(level)), Math.ceil(end / this.#seconds(level))];
    return Array.from({ length: Math.max(0, last - first) }, (_, at) => ({ level, number: first + at, id: `${level} ${first + at}` }));
  }

  async #fetch({ level, number, id }, signal) {
    try {
      const data = await (await ask("tile", { at: this.position, track: this.number, level, number }, signal)).arrayBuffer();
      const { channels, height, length, rate } = this.track;
      const each = (make) => Array.from({ length: channels }, (_, channel) => make(channel));
      const cells = (channel) => new Uint8Array(data, COLUMNS * (8 * channels + channel * height), COLUMNS * height);
      this.#kept.set(id, {
        level,
        start: number * this.#seconds(level),
        step: 2 ** level / rate,
        columns: Math.min(COLUMNS, Math.ceil(length / 2 ** level) - number * COLUMNS),
        peaks: each((channel) => new Float32Array(data, 8 * COLUMNS * channel, 2 * COLUMNS)),
        pictures: each((channel) => height && picture(cells(channel), height)),
      });
      if (this.#kept.size > MOST_KEPT) this.#kept.delete(this.#kept.keys().next().value);
    } catch (error) {
      if (signal.aborted) return;
      this.fault = error.message;
    }
    this.#waiting.delete(id);
    this.arrived();
  }

  /** Ask for what a view needs, and give up on all else. With no view, give up on everything. */
  request(view) {
    const needed = view ? this.#needed(view) : [];
    for (const [id, controller] of this.#waiting) {
      if (needed.every((tile) => tile.id !== id)) {
        controller.abort();
        this.#waiting.delete(id);
      }
    }
    this.fault = "";
    for (const tile of needed) {
      if (this.#kept.has(tile.id)) {
        const kept = this.#kept.get(tile.id);
        this.#kept.delete(tile.id); // It becomes the newest.
        this.#kept.set(tile.id, kept);
      } else if (!this.#waiting.has(tile.id)) {
        this.#waiting.set(tile.id, new AbortController());
        this.#fetch(tile, this.#waiting.get(tile.id).signal);
      }
    }
  }

  isComplete(view) {
    return this.#needed(view).every(({ id }) => this.#kept.has(id));
  }

  /** In the order of drawing. Tiles of other zooms stand in for those that are on their way. */
  visible(view) {
    const own = this.#needed(view).flatMap(({ id }) => this.#kept.get(id) ?? []);
    const overlaps = (tile) => tile.start < view.start + view.span && tile.start + tile.columns * tile.step > view.start;
    const others = this.isComplete(view) ? [] : [...this.#kept.values()].filter(overlaps);
    return [...others.sort((one, other) => other.level - one.level), ...own];
  }
}
