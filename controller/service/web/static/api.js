// Calling the service, and the token that unlocks its controls.

export const access = { token: null }; // only ever one that the service has accepted

export async function call(path, body, token = access.token) {
  const reply = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(body ? 10000 : 5000),
  });
  const answer = await reply.json();
  if (reply.status === 401 && token === access.token) access.token = null;
  if (!reply.ok) throw Object.assign(new Error(answer.error), { status: reply.status });
  return answer;
}

/** Whether the service accepts a token, or a link that holds one. Throws if it does not answer. */
export async function tryToken(text) {
  const token = text.trim().replace(/^.*#token=/, "");
  if (!/^[\w-]+$/.test(token)) return false;
  try {
    await call("token", {}, token);
  } catch (error) {
    if (error.status === 401) return false;
    throw error;
  }
  localStorage.setItem("token", (access.token = token));
  return true;
}
