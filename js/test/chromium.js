// Headless Chromium, whose WebGPU runs on its own software driver.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { chromium } from "playwright-core";

/** A profile on disk, since a private window keeps its storage in memory. */
export async function launch() {
  const profile = mkdtempSync(join(tmpdir(), "dunlin-profile-"));
  const args = ["--enable-unsafe-webgpu", "--disable-quic"];
  const context = await chromium.launchPersistentContext(profile, { executablePath: process.env.CHROMIUM, args });
  context.setDefaultTimeout(120_000);
  return {
    /** A new page at this URL. An error that it does not catch fails the tests. */
    async visit(url) {
      const page = await context.newPage();
      page.on("pageerror", (error) => Promise.reject(error));
      await page.goto(url);
      return page;
    },
    async close() {
      await context.close();
      rmSync(profile, { recursive: true, force: true });
    },
  };
}
