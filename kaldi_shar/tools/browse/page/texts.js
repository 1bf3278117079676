// An item's transcripts. Two of them are shown with their differences.

import { byId, element } from "./dom.js";
import { latestAnswer } from "./server.js";

const askDiff = latestAnswer("diff");
const wish = { reference: "", hypothesis: "", characters: null }; // It holds from item to item.
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;

const plainLabel = (name) => element("bdi", { class: "label", title: name }, name);

function passage(stretches, side, tag) {
  const parts = stretches.map((stretch) => {
    const [isSame, text] = [stretch[0], stretch[side]];
    return isSame || !text ? text : [element(tag, {}, text.trimEnd()), text.slice(text.trimEnd().length)];
  });
  return element("p", { dir: "auto" }, ...parts);
}

/** A sort by an error rate says which two texts matter. Returns whether it is one. */
export function compareAsIn(sort) {
  const [, rate, reference, hypothesis] = /([wc]er)\(\s*([^\s,()]+)\s*,\s*([^\s,()]+)\s*\)/.exec(sort) ?? [];
  if (rate) Object.assign(wish, { reference, hypothesis, characters: rate === "cer" });
  return Boolean(rate);
}

/** The elements for `#texts`. */
export async function textsOf(item) {
  const texts = new Map(item.texts);
  const names = [...texts.keys()];
  if (names.length < 2) {
    askDiff(null);
    const isInPieces = item.tracks.some(({ name, labels }) => name === "text" && labels?.length > 1);
    return isInPieces ? [] : item.texts.flatMap(([name, text]) => [plainLabel(name), element("p", { dir: "auto" }, text)]);
  }
  const reference = texts.has(wish.reference) ? wish.reference : names[0];
  const hypothesis = names.find((name) => name === wish.hypothesis && name !== reference) ?? names.find((name) => name !== reference);
  const characters = wish.characters ?? UNSPACED.test(texts.get(reference));
  const { rate, stretches } = await askDiff({ at: item.at, reference, hypothesis, characters: characters ? 1 : "" });
  const choose = async (changes, id) => {
    Object.assign(wish, changes);
    byId("texts").replaceChildren(...(await textsOf(item)));
    byId(id)?.focus();
  };
  const label = (role, chosen) => {
    const options = names.map((name) => element("option", { value: name, selected: name === chosen && "" }, name));
    const onchange = ({ target }) => choose({ [role]: target.value }, role);
    return names.length > 2 ? element("select", { id: role, class: "label", "aria-label": `The ${role}`, onchange }, options) : plainLabel(chosen);
  };
  const title = `Compare ${characters ? "words" : "characters"} instead`;
  const onclick = ({ detail: clicks }) => choose({ characters: !characters }, clicks ? "" : "rate");
  return [
    label("reference", reference),
    passage(stretches, 1, "del"),
    element("button", { id: "rate", title, onclick }, `${characters ? "CER" : "WER"} ${(100 * rate).toFixed(1)}%`),
    label("hypothesis", hypothesis),
    passage(stretches, 2, "ins"),
  ];
}
