// Static files on loopback, with ranges, a stand-in for the hub's two routes, and faults that a test can switch on.
import { createReadStream, statSync } from "node:fs";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { pipeline } from "node:stream/promises";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml" };

export class Server {
  ranges = true;
  version = '"1"';
  /** A connection breaks once it reaches this offset of a file. */
  cutAt = Infinity;
  /** Every connection breaks after this many bytes. */
  cutAfter = Infinity;
  /** By path: a function that answers in place of the file. */
  routes = {};
  /** Called before a bounded range is answered. */
  onRange = () => {};

  #root;
  #http = createServer((request, response) => this.#answer(request, response).catch(() => response.destroy()));

  static async start(root) {
    const server = new Server();
    server.#root = root;
    await new Promise((resolve) => server.#http.listen(0, "127.0.0.1", resolve));
    server.url = `http://127.0.0.1:${server.#http.address().port}`;
    return server;
  }

  close() {
    this.#http.close();
    this.#http.closeAllConnections();
  }

  async #answer(request, response) {
    const { pathname } = new URL(request.url, this.url);
    response.setHeader("Access-Control-Allow-Origin", "*");
    response.setHeader("Access-Control-Expose-Headers", "ETag");
    if (this.routes[pathname]) return this.routes[pathname](response, request);
    const path = join(this.#root, pathname.replace(/^.*\/resolve\/main/, "").replace(/\/$/, "/index.html"));
    const size = statSync(path, { throwIfNoEntry: false })?.size;
    if (size === undefined) return response.writeHead(404).end();

    const [ranged, from, to] = (this.ranges && /^bytes=(\d+)-(\d*)$/.exec(request.headers.range)) || [];
    const [start, end] = [Number(from ?? 0), to ? Number(to) + 1 : size];
    if (to) this.onRange();
    response.writeHead(ranged ? 206 : 200, {
      "Content-Type": TYPES[extname(path)] ?? "application/octet-stream",
      "Content-Length": end - start,
      ETag: this.version,
      ...(ranged && { "Content-Range": `bytes ${start}-${end - 1}/${size}` }),
    });
    const sent = Math.min(end, this.cutAt, start + this.cutAfter);
    if (sent > start) await pipeline(createReadStream(path, { start, end: sent - 1 }), response, { end: false });
    if (sent < end) response.socket.end();
    else response.end();
  }
}
