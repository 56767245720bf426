// From a URL or an "hf:" name to a folder of downloads.
import { type Core, utf8 } from "./core.js";
import type { Downloads } from "./download.js";
import { DunlinError } from "./error.js";
import { type Folder, ioError } from "./files.js";

const encodePath = (path: string) => path.split("/").map(encodeURIComponent).join("/");

/** The other files of a model are beside it, and share its query. */
export function urlFolder(downloads: Downloads, url: URL): Folder {
  const segments = url.pathname.split("/");
  const gguf = segments.at(-1) || undefined;
  return {
    name: gguf ?? (segments.at(-2) || url.host),
    gguf,
    // A GGUF's other parts are named after the first, which is still encoded.
    open: (path) => downloads.open(new URL(`./${gguf ? path : encodePath(path)}${url.search}`, url).href),
  };
}

async function listRepository(downloads: Downloads, url: string): Promise<string[]> {
  const file = await downloads.open(url);
  if (!file) throw ioError(url, "the hub does not have this repository");
  const text = new TextDecoder().decode(await file.read(0, file.size));
  try {
    return (JSON.parse(text) as { siblings: { rfilename: string }[] }).siblings.map((entry) => entry.rfilename);
  } catch {
    throw ioError(url, "the answer is not a list of files");
  }
}

export async function hubFolder(downloads: Downloads, core: Core, name: string, hub: string): Promise<Folder> {
  const [, id, quant = ""] = /^hf:(\w[\w.-]*\/\w[\w.-]*)(?::(.*))?$/.exec(name) ?? [];
  if (!id) throw new DunlinError("argument", `${name}: a name on the hub is hf:owner/name or hf:owner/name:QUANT`);
  const endpoint = hub.replace(/\/+$/, "");
  const paths = await listRepository(downloads, `${endpoint}/api/models/${id}`);
  const { gguf } = core.ask("choose", utf8(paths.map((path) => `${path}\0`).join("")), quant) as { gguf?: string };
  return {
    name: name.slice("hf:".length),
    gguf,
    open: async (path) =>
      paths.includes(path) ? downloads.open(`${endpoint}/${id}/resolve/main/${encodePath(path)}`) : undefined,
  };
}
