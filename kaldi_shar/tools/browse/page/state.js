// What is being looked at. It lives in the address after #, so that Back and bookmarks work.

import { parameters } from "./server.js";

const TEXTS = ["search", "where", "sort", "down", "damaged", "page", "item", "at"];
let listener = () => {};

function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries(TEXTS.map((name) => [name, given.get(name) ?? ""])), and: given.getAll("and") };
}

/** `and` has the filters that clicks have added. `item` is the open item's key, and `at` its position if it has none. */
export let state = fromAddress();

export const addressWith = (changes) => `#${parameters({ ...state, ...changes })}`;

function adopt() {
  const before = state;
  state = fromAddress();
  listener(before);
}

/** Stepping from item to item passes `replace`, so that Back does not retrace each step. */
export function change(changes, replace = false) {
  const address = addressWith(changes);
  if (address !== addressWith({})) history[replace ? "replaceState" : "pushState"](null, "", address);
  adopt();
}

export function onChange(act) {
  listener = act;
  addEventListener("hashchange", adopt);
}

/** Another filter or order starts at the first page. */
export const refine = (changes, replace) => change({ page: "", ...changes }, replace);
/** A filter takes the place of its `rivals`, such as the other bars of its histogram. A second click takes it away. */
export function toggleFilter(where, rivals) {
  const others = state.and.filter((one) => one !== where && !rivals.includes(one));
  refine({ and: state.and.includes(where) ? others : [...others, where], damaged: "" });
}

export const clearFilters = () => refine({ search: "", where: "", and: [], damaged: "" });

export const filtersOf = (one) => ({ where: [one.where, ...one.and], search: one.search, damaged: one.damaged });
export const queryOf = (one) => ({ ...filtersOf(one), sort: one.sort, down: one.down });

/** The part of the state that opens a row. An address cannot hold a key that is not UTF-8. */
export const opening = (row) =>
  row.key && !/\p{Surrogate}/u.test(row.key) ? { item: row.key, at: "" } : { item: "", at: String(row.at) };
export const isOpen = (row) => (state.item ? state.item === row.key : state.at === String(row.at));
