// Questions to the server. Addresses are relative, so each carries the token that the page's own address has.

export class Unreachable extends Error {}

/** A key that is not UTF-8 has its odd bytes as lone surrogates, as in Python. */
export function bytesOf(text) {
  const encoder = new TextEncoder();
  const parts = text.split(/([\udc80-\udcff])/u);
  return parts.map((part, at) => (at % 2 ? Uint8Array.of(part.charCodeAt(0) - 0xdc00) : encoder.encode(part)));
}

/** A list of values repeats its name. Empty values are left out. */
export function parameters(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs.filter(([, value]) => value !== "" && value != null)).toString();
}

export async function ask(path, values = {}, signal = undefined) {
  let response;
  try {
    response = await fetch(`${path}?${parameters(values)}`, { signal });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new Unreachable("The server does not answer. Is shar-browse still running, and the tunnel open?");
  }
  if (response.status === 403) throw new Unreachable(await response.text());
  if (response.status === 422) throw new Error((await response.json()).error);
  if (!response.ok) throw new Error(`The server answered: ${response.statusText}`);
  return response;
}

/** Gives a function that asks for JSON. Only its latest question gets an answer or an error; the others never end. */
export function latestAnswer(path) {
  let controller;
  return async (values) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    try {
      const answer = values && (await (await ask(path, values, signal)).json());
      if (!signal.aborted) return answer;
    } catch (error) {
      if (!signal.aborted) throw error;
    }
    return new Promise(() => {});
  };
}
