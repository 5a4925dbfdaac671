// The public API, called with the sign-in's cookie and its proof.

export const PROOF = "wakeful.proof";
export const WORKSPACE = "wakeful.workspace";

export class ApiError extends Error {
  constructor(status, message, code) {
    super(message);
    Object.assign(this, { status, code });
  }

  /** Whether the same request may work later. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

function address(path, query = {}) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (Array.isArray(value)) value.forEach((each) => search.append(`${name}[]`, each));
    else if (value !== undefined && value !== null && value !== "") search.set(name, value);
  }
  return search.size ? `${path}?${search}` : path;
}

/** Returns the response, if it is a success. */
export async function request(method, path, { query, body, signal, headers } = {}) {
  const workspace = sessionStorage.getItem(WORKSPACE);
  const options = { method, signal, cache: "no-store", body: body && JSON.stringify(body) };
  options.headers = {
    "x-wakeful-proof": localStorage.getItem(PROOF) ?? "",
    "anthropic-version": "2023-06-01",
    "anthropic-beta": "managed-agents-2026-04-01,webhooks-2026-10-07",
    ...(workspace && { "anthropic-workspace-id": workspace }),
    ...(body && { "content-type": "application/json" }),
    ...headers,
  };
  const response = await fetch(address(path, query), options).catch((error) => {
    throw signal?.aborted ? error : new ApiError(0, "The server cannot be reached.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (response.status === 401 && path.startsWith("/v1/")) dispatchEvent(new Event("signedout"));
  throw new ApiError(
    response.status,
    error?.message ?? `The server answered ${response.status}.`,
    error?.details?.error_code,
  );
}

export const get = async (path, query, signal) => (await request("GET", path, { query, signal })).json();
export const post = async (path, body = {}, headers) => (await request("POST", path, { body, headers })).json();
export const remove = async (path, query) => (await request("DELETE", path, { query })).json();

/** Every page of a list. */
export async function all(path, query, signal) {
  const items = [];
  let page;
  do {
    const answer = await get(path, { limit: 100, ...query, page }, signal);
    items.push(...answer.data);
    page = answer.next_page;
  } while (page);
  return items;
}

/** Yields the events of a server-sent stream. An EventSource could not send our headers. */
export async function* stream(path, query, signal) {
  const reader = (await request("GET", path, { query, signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

/** Saves a response as a file. Its type is replaced, so that the browser never renders it on our origin. */
export async function download(path, query, name) {
  const content = await (await request("GET", path, { query })).blob();
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
