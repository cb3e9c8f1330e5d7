// Calls to the server. The key travels in a header and is kept for this tab only.

const KEY = "hedgerow-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const isLocked = () => document.documentElement.dataset.access === "key" && !hasKey();
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** Gives the response, or throws the server's own message. */
export async function call(path, options = {}) {
  const headers = { ...options.headers };
  // A header holds bytes, and the server compares the key as UTF-8.
  if (hasKey()) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(KEY)))}`;
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok || response.status === 304) return response;
  if (response.status === 401) {
    forgetKey();
    dispatchEvent(new Event("refused"));
  }
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new Error(problem.detail);
}
