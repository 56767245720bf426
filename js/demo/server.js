// The chat view, on the OpenAI endpoints of the server that serves this page.
import { Chat } from "./chat.js";
import { byId } from "./dom.js";

async function request(path, options = {}) {
  const key = byId("key").value;
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) byId("key").hidden = false;
  const body = await response.json().catch(() => null); // a proxy's errors are not JSON
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

/** The objects of a stream of server-sent events, each of which is on one line. */
async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the reply had ended.");
}

async function create(body, { signal }) {
  const json = JSON.stringify({ model: byId("status").dataset.model ?? "dunlin", ...body });
  return chunks(await request("v1/chat/completions", { method: "POST", body: json, signal }));
}

async function showModel() {
  const status = byId("status");
  try {
    const { data } = await (await request("v1/models")).json();
    status.textContent = status.dataset.model = data[0].id;
  } catch (error) {
    status.textContent = error.message;
  }
}

new Chat(byId("chat"), { chat: { completions: { create } } });
byId("key").onchange = showModel;
await showModel();
