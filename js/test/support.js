// What the tests share: their models, and the native build as the reference. js/web.mk sets the variables.
import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import process from "node:process";

export const FULL = process.env.DUNLIN_TEST_FULL === "1";
export const MODELS = resolve(process.env.DUNLIN_TEST_MODELS);
export const modelPath = (name) => resolve(MODELS, name);

/** What `dunlin COMMAND MODEL ...` prints, without its last newline. */
export function native(command, model, options) {
  const words = [command, modelPath(model), ...options.map(String)];
  const output = execFileSync(resolve(process.env.DUNLIN_BUILD, "dunlin"), words, { stdio: "pipe" });
  return output.toString().replace(/\n$/, "");
}

export const PROMPT = [5, 900, 17, 300, 301, 44, 1200, 8, 77];
/** The eighth token is nearly a tie, which tiers may round either way. */
export const REPLY_TOKENS = 7;

/** How the native build continues PROMPT on the small model, whose forms all have the same weights. */
export function nativeIds(...options) {
  const printed = native("run", "ids.gguf", ["--ids", PROMPT.join(), "-n", REPLY_TOKENS, ...options]);
  return printed.match(/\d+/g).map(Number);
}
