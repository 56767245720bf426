// The benchmark view: two bar charts that fill in as their tests finish.
import { benchmark } from "../dist/index.js";
import { byId, bytes, element, figure, say } from "./dom.js";

const PLOTS = [
  { id: "prompt-plot", sizes: [16, 64, 256, 1024], test: (size) => ({ prompt: size }) },
  { id: "decode-plot", sizes: [0, 256, 1024, 2048], test: (size) => ({ prompt: size || 1, decode: 32 }) },
];

function draw(columns) {
  const top = Math.max(...columns.map(({ speed }) => speed?.max ?? 0));
  for (const { node, speed } of columns) {
    node.firstChild.textContent = speed ? figure(speed.median) : "";
    for (const key of ["median", "min", "max"])
      node.style.setProperty(`--${key}`, `${speed ? (100 * speed[key]) / top : 0}%`);
  }
}

function facts({ model, architecture, parameters, adapter, tier, context, memory }) {
  return Object.entries({
    Model: `${model} (${architecture}, ${figure(parameters / 1e6)} million parameters)`,
    Adapter: adapter.name,
    Tier: tier,
    Weights: bytes(memory.weights),
    "KV cache": `${bytes(memory.cache)} for ${figure(context)} tokens`,
  }).flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
}

export class Speeds {
  #engine;
  #running; // an AbortController

  constructor() {
    byId("run").onclick = () => (this.#running ? this.stop() : this.#run());
  }

  reset(engine) {
    this.#engine = engine;
    byId("facts").replaceChildren(...facts(engine.info));
    this.#empty();
  }

  stop() {
    this.#running?.abort();
  }

  /** Lays out a column for each test that fits the context, and returns them by plot. */
  #empty() {
    say(byId("benchmark-error"));
    return PLOTS.map(({ id, sizes, test }) => {
      const columns = sizes
        .map((size) => ({
          test: test(size),
          node: element("div", { className: "column" }, element("strong"), element("span", {}, figure(size))),
        }))
        .filter(({ test }) => test.prompt + (test.decode ?? 0) <= this.#engine.info.context);
      byId(id).replaceChildren(...columns.map(({ node }) => node));
      return columns;
    });
  }

  async #run() {
    const { signal } = (this.#running = new AbortController());
    const plots = this.#empty();
    byId("run").textContent = "Stop";
    try {
      // The short tests of both plots come first, so that a slow GPU shows something early.
      for (let i = 0; plots.some((columns) => columns[i]); i++)
        for (const columns of plots.filter((columns) => columns[i])) {
          columns[i].node.firstChild.textContent = "…";
          columns[i].speed = await benchmark(this.#engine, { ...columns[i].test, repetitions: 3, signal });
          draw(columns);
        }
    } catch (error) {
      if (!signal.aborted) say(byId("benchmark-error"), error.message);
      plots.forEach(draw);
    }
    this.#running = undefined;
    byId("run").textContent = "Run";
  }
}
