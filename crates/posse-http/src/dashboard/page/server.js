
// Reads the server's routes, with its token.

const BASE = location.origin + location.pathname.replace(/\/?$/, "/");
const TOKEN_KEY = `posse-token ${BASE}`;
const [SHORTEST_PATIENCE_MS, LONGEST_PATIENCE_MS] = [5000, 60000];

/** How long to wait for an answer. A broken connection is given up soon, and a slow server gets more time at each try. */
const patience = { ms: SHORTEST_PATIENCE_MS };

async function read(path, query = {}, timeout = patience.ms) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const url = `${BASE}${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
  const options = { headers: token ? { authorization: `Bearer ${token}` } : {}, signal: AbortSignal.timeout(timeout) };
  const noAnswer = () => {
    throw Object.assign(new Error("the server does not answer"), { isTimeout: options.signal.aborted });
  };
  const response = await fetch(url, options).catch(noAnswer);
  const text = await response.text().catch(noAnswer);
  let body = null;
  try {
    body = JSON.parse(text);
  } catch {
    // A proxy in front may answer with a page of its own.
  }
  if (response.ok && body !== null) return body;
  throw Object.assign(new Error(body?.detail ?? `the server answered ${response.status}, but not with figures`), { status: response.status });
}

/** Keeps a token, without the quotes and spaces that a chat or a document has put around it. False if it cannot be one. */
function keepToken(pasted) {
  const token = pasted.replace(/^[\s‘’“”„«»\u200b]+|[\s‘’“”„«»\u200b]+$/g, "");
  const isValid = /^[ -~]+$/.test(token);
  if (isValid) sessionStorage.setItem(TOKEN_KEY, token);
  return isValid;
}

const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);
