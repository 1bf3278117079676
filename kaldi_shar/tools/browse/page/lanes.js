// The rows of the timeline. Each is a label, a lane, and a function that draws a view: its start, span and width.

import { clock, element } from "./dom.js";

const SPAN_HEIGHT = 24;
const MOST_LAYERS = 4;
const TICKS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 36000];

function row(name, note, style, draw) {
  const small = element("small", {}, note);
  const label = element("div", { class: "label", title: name }, element("bdi", {}, name), small);
  const lane = element("div", { class: `lane ${style}` });
  return { label, lane, style, draw: (view) => draw(view, lane, small) };
}

const xOf = (seconds, view) => ((seconds - view.start) / view.span) * view.width;

export function ruler() {
  return row("", "", "ruler", (view, lane) => {
    const step = TICKS.find((one) => (one / view.span) * view.width >= 70) ?? TICKS.at(-1);
    const decimals = Math.max(0, -Math.floor(Math.log10(step)));
    const ticks = [];
    for (let at = Math.ceil(view.start / step); xOf(at * step, view) < view.width - 40; at++) {
      ticks.push(element("span", { style: { left: `${xOf(at * step, view)}px` } }, clock(at * step, decimals)));
    }
    lane.replaceChildren(...ticks);
  });
}

/** `paint` gets a context whose unit is a pixel of the page. */
function canvasRow(name, note, style, tiles, paint) {
  const canvas = element("canvas", { role: "img", "aria-label": `${style} of ${name}` });
  return row(name, note, style, (view, lane, small) => {
    const fault = tiles.fault && !tiles.isComplete(view) && element("p", { class: "fault", role: "alert" }, tiles.fault);
    lane.replaceChildren(canvas, ...(fault && style !== "wave" ? [fault] : []));
    lane.setAttribute("aria-busy", !fault && !tiles.isComplete(view));
    [canvas.width, canvas.height] = [view.width, lane.clientHeight].map((size) => Math.round(size * devicePixelRatio));
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.fillStyle = getComputedStyle(lane).color;
    paint(context, view, lane.clientHeight, small);
  });
}

function drawPeaks(context, tile, peaks, view, height, scale) {
  const yOf = (value) => height / 2 - (value / scale) * (height / 2 - 1);
  const [left, step] = [xOf(tile.start, view), (tile.step / view.span) * view.width];
  context.clearRect(Math.ceil(left) + 1, 0, Math.floor(tile.columns * step), height);
  context.beginPath();
  for (let at = 0; at < tile.columns; at++) {
    // Each column reaches to the one before it, so that single samples form a line.
    const before = Math.max(at - 1, 0);
    const low = Math.min(peaks[2 * at], peaks[2 * before + 1]);
    const high = Math.max(peaks[2 * at + 1], peaks[2 * before]);
    context.rect(left + at * step, yOf(high) - 0.5, Math.max(step, 1), yOf(low) - yOf(high) + 1);
  }
  context.fill();
}

/** Audio is enlarged to fill the lane, with one scale for all channels, which the label tells. */
export function waveRow(name, tiles, channel) {
  const isSound = tiles.track.style === "sound";
  return canvasRow(name, "", isSound ? "wave" : "curve", tiles, (context, view, height, small) => {
    const visible = tiles.visible(view);
    const peak = Math.max(0, ...visible.flatMap((tile) => tile.peaks.map((peaks) => Math.max(...peaks.map(Math.abs)))));
    const scale = isSound ? Math.min(1, 2 ** Math.ceil(Math.log2(Math.max(peak, 2 ** -6)))) : 1;
    small.textContent = isSound ? `±${Number(scale.toPrecision(2))}` : "";
    for (const tile of visible) drawPeaks(context, tile, tile.peaks[channel], view, height, scale);
  });
}

export function pictureRow(name, note, style, tiles, channel) {
  return canvasRow(name, note, style, tiles, (context, view, height) => {
    for (const { pictures, start, step, columns } of tiles.visible(view)) {
      const [left, right] = [start, start + columns * step].map((seconds) => Math.round(xOf(seconds, view)));
      context.drawImage(pictures[channel], 0, 0, columns, pictures[channel].height, left, 0, right - left, height);
    }
  });
}

/** Labels that overlap go below each other. Those too narrow to tell apart are drawn as one. */
export function spansRow({ name, labels }) {
  const ends = [];
  const layerOf = labels.map(([start, end]) => {
    const free = ends.findIndex((one) => one <= start + 1e-3);
    const layer = free >= 0 ? free : Math.min(ends.length, MOST_LAYERS - 1);
    ends[layer] = end;
    return layer;
  });
  return row(name, "", "spans", (view, lane) => {
    const [boxes, last] = [[], []];
    labels.forEach(([start, end, text], at) => {
      const [left, right, layer] = [Math.max(xOf(start, view), 0), Math.min(xOf(end, view), view.width), layerOf[at]];
      if (right < left) return;
      const isNarrow = right - left < 3;
      if (isNarrow && last[layer]?.isNarrow && left - last[layer].right < 2) last[layer].right = right;
      else boxes.push((last[layer] = { left, right, layer, isNarrow, text: isNarrow ? "" : text }));
    });
    const box = ({ left, right, layer, text }) => {
      const style = { left: `${left}px`, width: `${Math.max(right - left - 1, 1)}px`, top: `${layer * SPAN_HEIGHT}px` };
      return element("span", { dir: "auto", class: right - left > 80 && "roomy", title: text, style }, right - left > 14 && text);
    };
    lane.style.height = `${ends.length * SPAN_HEIGHT - 2}px`;
    lane.replaceChildren(...boxes.map(box));
  });
}
