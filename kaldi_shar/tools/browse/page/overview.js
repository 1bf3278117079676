// The totals, the histograms and the alphabets. Pale bars count all items, and strong ones those that pass the filters.

import { byId, count, element, plural, replaceKeepingFocus, withArrowKeys } from "./dom.js";
import { toggleFilter } from "./state.js";

const FEW_CHARACTERS = 80;
const unfolded = new Set();
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

function totals({ all, chosen }) {
  const [unit, size] = all.seconds >= 3600 ? ["hour", 3600] : all.seconds >= 120 ? ["minute", 60] : ["second", 1];
  const time = (seconds) => count(Number((seconds / size).toFixed(seconds / size >= 100 ? 0 : seconds / size >= 10 ? 1 : 2)));
  const total = (name, noun, format) =>
    all[name] !== null &&
    element(
      "p",
      {},
      element("b", {}, format(chosen[name])),
      element("small", {}, format(chosen[name]) === "1" ? noun : `${noun}s`),
      chosen.items < all.items && element("small", {}, `of ${format(all[name])}`),
    );
  return element("div", { id: "totals" }, total("items", "item", count), total("seconds", unit, time), total("speakers", "speaker", count));
}

function filterButton({ where, rivals = [] }, description, settings, ...children) {
  const own = { title: description, "aria-label": description, "data-id": where, onclick: () => toggleFilter(where, rivals) };
  return element("button", { ...own, ...settings }, ...children);
}

/** A bar with any item in it is never too small to see. */
function layers(bar, most, side) {
  return [bar.all, bar.count].map((number) => element("i", { style: { [side]: number ? `max(2px, ${(100 * number) / most}%)` : 0 } }));
}

function histogram({ bars, name }, most) {
  const button = (bar) =>
    filterButton(bar, `${name} ${bar.label[0]} to ${bar.label[1]}: ${plural(bar.count, "item")}`, { disabled: !bar.all && "" }, layers(bar, most, "height"));
  return [
    withArrowKeys(element("div", { class: "histogram" }, bars.map(button))),
    element("div", { class: "ends note" }, element("span", {}, String(bars[0].label[0])), element("span", {}, String(bars.at(-1).label[1]))),
  ];
}

function values({ bars, name }, most) {
  const button = (bar) =>
    filterButton(
      bar,
      `${name} ${bar.label}: ${plural(bar.count, "item")}`,
      {},
      layers(bar, most, "width"),
      element("bdi", {}, String(bar.label) || "(empty)"),
      element("small", {}, count(bar.count)),
    );
  return withArrowKeys(element("div", { class: "values" }, bars.map(button)));
}

function card(name, note, ...children) {
  const title = element("h3", {}, element("bdi", { title: name }, name), element("small", {}, note));
  return element("section", { "aria-label": name }, title, ...children);
}

function facet(one) {
  const most = Math.max(...one.bars.map((bar) => bar.all));
  const rivals = [...one.bars.map((bar) => bar.where), one.missing_where];
  const bars = one.bars.map((bar) => ({ ...bar, rivals }));
  const isPartial = one.style === "values" && one.distinct > one.bars.length;
  return card(
    one.name,
    isPartial && `top ${one.bars.length} of ${count(one.distinct)}`,
    (one.style === "histogram" ? histogram : values)({ ...one, bars }, most),
    one.missing > 0 && filterButton({ where: one.missing_where, rivals }, `Items without ${one.name}`, { class: "note" }, `${count(one.missing)} without a value`),
  );
}

function letters(id, characters, style, again) {
  const some = unfolded.has(id) ? characters : characters.slice(0, FEW_CHARACTERS);
  const button = ({ where, name, label, count: number }) =>
    filterButton({ where }, `${name}: ${compact.format(number)} in all`, { class: label.length > 4 && "word" }, label);
  const unfold = () => {
    unfolded.add(id);
    again();
  };
  return [
    withArrowKeys(element("div", { class: `alphabet ${style}` }, some.map(button))),
    some.length < characters.length && element("button", { class: "note", onclick: unfold }, `${count(characters.length - some.length)} more`),
  ];
}

function alphabet({ name, characters }, again) {
  const rare = characters.filter((one) => one.rare).reverse();
  return card(
    `alphabet of ${name}`,
    plural(characters.length, "character"),
    letters(`common ${name}`, characters.filter((one) => !one.rare), "", again),
    rare.length > 0 && element("p", { class: "note" }, "Rare"),
    letters(`rare ${name}`, rare, "rare", again),
  );
}

export function showOverview(answer) {
  const again = () => showOverview(answer);
  const cards = [...answer.facets.map(facet), ...answer.alphabets.map((one) => alphabet(one, again))];
  replaceKeepingFocus(byId("overview"), [totals(answer), ...cards]);
}
