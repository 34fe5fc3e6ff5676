// Talks to the service. Paths are relative, so the dashboard also works under a prefix behind a proxy.

import { sentence } from "./words.js";

const TOKEN = "foreshock.token";

export const session = { name: null, can: [], uses_tokens: false, ladder: {} };

export function can(permission) {
  return session.can.includes(permission);
}

export async function startSession(token) {
  if (token === null) localStorage.removeItem(TOKEN);
  else if (token) localStorage.setItem(TOKEN, token.replace(/[^ -~]/g, "?")); // a header can carry only printable ASCII
  Object.assign(session, await get("v1/dashboard/session"));
}

export function get(path, query = {}) {
  const search = new URLSearchParams(query).toString();
  return send("GET", search ? `${path}?${search}` : path);
}

export async function send(method, path, body) {
  const token = localStorage.getItem(TOKEN);
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  let response;
  try {
    response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
  } catch {
    throw new Error("Foreshock does not answer.");
  }
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const message = answer.error ?? `the service answered with status ${response.status}`;
  throw Object.assign(new Error(sentence(message)), { status: response.status });
}
