// Calls to the server. The key travels in a header and is kept for this tab only.

const KEY = "hedgerow-key";
const UNREACHABLE = "The server cannot be reached.";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const isLocked = () => document.documentElement.dataset.access === "key" && !hasKey();
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** Gives the response, or throws the server's own message. */
export async function call(path, { headers, ...options } = {}) {
  const response = await fetch(path, { ...options, headers: { ...headers, ...authorization() } }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
  });
  return accepted(response);
}

/** Like `call`, for a body that is large. `onProgress` is told the share that is sent, which fetch cannot tell. */
export async function post(path, body, { signal, onProgress }) {
  const request = new XMLHttpRequest();
  request.open("POST", path);
  for (const header of Object.entries(authorization())) request.setRequestHeader(...header);
  request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
  signal?.addEventListener("abort", () => request.abort());
  await new Promise((resolve, reject) => {
    request.onload = resolve;
    request.onerror = () => reject(new Error(UNREACHABLE));
    request.onabort = () => reject(signal.reason);
    onProgress(0);
    request.send(body);
  });
  return accepted(new Response(request.response, { status: request.status }));
}

function authorization() {
  if (!hasKey()) return {};
  // A header holds bytes, and the server compares the key as UTF-8.
  return { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(KEY)))}` };
}

async function accepted(response) {
  if (response.ok || response.status === 304) return response;
  if (response.status === 401) {
    forgetKey();
    dispatchEvent(new Event("refused"));
  }
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new Error(inWords(problem.detail), { cause: problem.detail });
}

/** The server names a field as a program sends it. One that has no label here is plain from where the message stands. */
export function inWords(detail, label = () => undefined) {
  const named = detail.replace(/^(\w+)(?:\.\d+)?: (.)/, (_, name, first) => (label(name) ? `${label(name)}: ${first}` : first.toUpperCase()));
  return named.replace(/`([^`]*)`/g, (_, name) => `“${label(name) ?? name}”`);
}
