// A conversation with any client that has OpenAI's `chat.completions.create(body, { signal })`.
import { element, figure } from "./dom.js";

const SUGGESTIONS = ["What is the capital of France?", "Write a haiku about the sea.", "Reverse a string in Python."];

/** Plain text, with fenced code set apart. */
function paragraphs(text) {
  return text
    .split(/^ *```.*\n?/m)
    .map((part, i) =>
      i % 2 ? element("pre", { tabIndex: 0 }, part.trimEnd()) : part.trim() && element("p", {}, part.trim()),
    );
}

/** One reply, drawn as its chunks arrive. */
class Reply {
  content = "";
  #thoughts = element("p");
  #thinking = element("details", { hidden: true }, element("summary", {}, "Thinking"), this.#thoughts);
  #body = element("div");
  #note = element("p", { className: "note" });
  node = element("article", { className: "assistant", ariaLabel: "Reply" }, this.#thinking, this.#body, this.#note);

  #asked = performance.now();
  #first = 0;
  #pieces = 0;
  #usage;
  #finish;

  add({ choices: [choice], usage }) {
    const { content, reasoning_content: thought } = choice?.delta ?? {};
    this.#usage ??= usage;
    this.#finish ??= choice?.finish_reason;
    if (content || thought) {
      this.#first ||= performance.now();
      this.#pieces++;
    }
    if (thought) {
      this.#thinking.hidden = false;
      this.#thoughts.append(thought);
    }
    if (content) this.#body.replaceChildren(...paragraphs((this.content += content)));
    this.#note.textContent = this.#statistics().join(" · ");
  }

  #statistics() {
    if (!this.#first) return [];
    const tokens = this.#usage?.completion_tokens ?? this.#pieces; // a piece is about a token, until the count comes
    const seconds = (performance.now() - this.#first) / 1000;
    const cached = this.#usage?.prompt_tokens_details?.cached_tokens;
    return [
      tokens > 1 && seconds > 0 && `${figure((tokens - 1) / seconds)} tokens/s`,
      `${tokens} ${tokens === 1 ? "token" : "tokens"}`,
      `first after ${figure((this.#first - this.#asked) / 1000)} s`,
      cached && `${cached} cached`,
      this.#finish === "length" && "the context is full",
    ].filter(Boolean);
  }

  stopped() {
    this.#note.textContent = [...this.#statistics(), "stopped"].join(" · ");
  }

  failed(error) {
    this.node.append(element("p", { className: "error", role: "alert" }, error.message));
  }
}

export class Chat {
  #client;
  #messages = [];
  #last; // the latest question, its node and its reply
  #running; // the AbortController of a reply on its way

  #log = element("div", { className: "log", role: "log", ariaLabel: "Conversation", tabIndex: 0 });
  #input = element("textarea", { rows: 1, placeholder: "Ask something", ariaLabel: "Message" });
  #send = element("button", { className: "primary" }, "Send");
  #again = element("button", { type: "button", onclick: () => this.#regenerate() }, "Regenerate");
  #clear = element("button", { type: "button", onclick: () => this.#reset() }, "New chat");

  constructor(root, client) {
    this.#client = client;
    const hint = element("span", { className: "note keys" }, "Enter sends · Shift+Enter adds a line · Esc stops");
    const actions = element("div", { className: "actions" }, hint, this.#clear, this.#again, this.#send);
    const form = element("form", { className: "composer" }, this.#input, actions);
    form.onsubmit = (event) => {
      event.preventDefault();
      if (this.#running) this.stop();
      else if (this.#input.value.trim()) this.#ask(this.#input.value.trim(), true);
    };
    this.#input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!this.#running) form.requestSubmit();
    };
    root.onkeydown = (event) => {
      if (event.key === "Escape") this.stop();
    };
    root.classList.add("chat");
    root.replaceChildren(this.#log, form);
    this.#reset();
  }

  stop() {
    this.#running?.abort();
  }

  #reset() {
    this.#messages = [];
    this.#last = undefined;
    const buttons = SUGGESTIONS.map((text) => element("button", { onclick: () => this.#ask(text) }, text));
    this.#log.replaceChildren(element("div", { className: "empty" }, element("h2", {}, "Ask anything"), ...buttons));
    this.#update();
    this.#input.focus();
  }

  #update() {
    this.#send.textContent = this.#running ? "Stop" : "Send";
    this.#log.ariaBusy = String(Boolean(this.#running));
    this.#again.disabled = this.#clear.disabled = Boolean(this.#running) || !this.#last;
  }

  #regenerate() {
    const { text, question, reply, turn } = this.#last;
    question.remove();
    reply.node.remove();
    this.#messages.length = turn;
    this.#ask(text);
  }

  async #ask(text, typed = false) {
    if (typed) this.#input.value = "";
    if (!this.#last) this.#log.replaceChildren();
    const question = element("article", { className: "user", ariaLabel: "You" }, element("p", {}, text));
    const reply = new Reply();
    this.#last = { text, question, reply, turn: this.#messages.length };
    this.#log.append(question, reply.node);
    this.#log.scrollTop = this.#log.scrollHeight;
    const { signal } = (this.#running = new AbortController());
    this.#update();
    this.#input.focus();

    const messages = [...this.#messages, { role: "user", content: text }];
    const body = { messages, temperature: 0.6, top_p: 0.9, stream: true, stream_options: { include_usage: true } };
    try {
      for await (const chunk of await this.#client.chat.completions.create(body, { signal }))
        this.#follow(() => reply.add(chunk));
    } catch (error) {
      this.#follow(() => (signal.aborted ? reply.stopped() : reply.failed(error)));
    }
    // A question with no answer stays out of the history, since many templates insist that the roles alternate.
    if (reply.content) this.#messages = [...messages, { role: "assistant", content: reply.content }];
    this.#running = undefined;
    this.#update();
  }

  /** Keeps the end in view through a change, unless the reader has scrolled up. */
  #follow(change) {
    const log = this.#log;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    change();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
}
