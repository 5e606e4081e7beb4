// Asking the board, and saying in plain words why it could not answer.

const PLAIN = {
  not_ready: (message) => /daemon/.test(message)
    ? "The detector is not running on the board. Start it with: sudo systemctl start edge-daemon"
    : `The board is not ready: ${message}`,
  busy: () => "The board is busy. Try again in a moment.",
  unauthorized: () => "That token is not known, or was revoked.",
  internal: () => "Something went wrong on the board. Its log has the details.",
};

export class Failure extends Error {
  constructor(code, message) {
    super(PLAIN[code]?.(message) ?? message[0].toUpperCase() + message.slice(1));
    this.code = code;
  }
}

export const session = {
  get token() { return sessionStorage.getItem("token"); },
  set token(value) { value ? sessionStorage.setItem("token", value) : sessionStorage.removeItem("token"); },
};

export async function send(method, path, query = {}, body = undefined) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined && value !== ""));
  for (let attempt = 1; ; attempt++) {
    let response;
    try {
      response = await fetch(`v1/${path}?${search}`, { method, body, headers: { Authorization: `Bearer ${session.token}` } });
    } catch {
      throw new Failure("offline", "The board cannot be reached, or the file could not be read.");
    }
    if (response.ok) return response;
    const { code, message } = await response.json().then((reply) => reply.error, () => ({ code: "offline", message: `The server answered ${response.status}.` }));
    if (code === "unauthorized") dispatchEvent(new Event("signed-out"));
    if (code !== "busy" || attempt === 8) throw new Failure(code, message);
    await new Promise((resolve) => setTimeout(resolve, 300 * attempt));
  }
}

export const get = async (path, query) => (await send("GET", path, query)).json();
export const post = async (path, query, body) => (await send("POST", path, query, body)).json();
export const download = async (path, query) => (await send("GET", path, query)).blob();
