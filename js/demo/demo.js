// Choosing and loading a model, and moving between the views.
import { cache, load } from "../dist/index.js";
import { Chat } from "./chat.js";
import { byId, bytes, element, say } from "./dom.js";
import { Speeds } from "./speeds.js";

const tabs = [...document.querySelectorAll("nav button")];
const speeds = new Speeds();
let engine;

function show(view) {
  for (const tab of tabs) {
    byId(tab.dataset.view).hidden = tab.dataset.view !== view;
    tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
  }
  if (view !== "benchmark") speeds.stop();
}

function adopt(loaded) {
  engine = loaded;
  for (const tab of tabs.slice(1)) tab.disabled = !engine;
  byId("status").textContent = "";
  if (!engine) return;
  const { model, adapter, tier, notices } = engine.info;
  const gpu = adapter.software ? `${adapter.name} (software, so slow)` : adapter.name;
  byId("status").textContent = [model, gpu, `${tier} tier`, ...notices].join(" · ");
  speeds.reset(engine);
  show("chat");
  new Chat(byId("chat"), engine);
}

function showProgress({ done, total, downloaded }) {
  // A download runs ahead of the GPU, and moves in finer steps.
  if (total) byId("progress").value = Math.max(done, downloaded) / total;
  byId("loading-note").textContent = [
    !total ? "Reading the header" : done < total ? `${bytes(done)} of ${bytes(total)} on the GPU` : "Compiling kernels",
    ...(downloaded ? [`${bytes(downloaded)} downloaded`] : []),
  ].join(" · ");
}

async function loadModel(source) {
  const controller = new AbortController();
  show("models");
  say(byId("load-error"));
  byId("loading-name").textContent = typeof source === "string" ? source : source[0].name;
  byId("progress").removeAttribute("value");
  showProgress({});
  byId("choices").disabled = true;
  byId("loading").hidden = false;
  byId("cancel").onclick = () => controller.abort();
  byId("cancel").focus();
  try {
    await engine?.dispose(); // two models may not fit
    adopt(undefined);
    const [context, kv, tier] = ["context", "kv", "tier"].map((id) => byId(id).value || undefined);
    const options = { context: context && Number(context), kv, tier, worker: true };
    adopt(await load(source, { ...options, onProgress: showProgress, signal: controller.signal }));
  } catch (error) {
    if (!controller.signal.aborted) say(byId("load-error"), error.message);
  }
  byId("choices").disabled = false;
  byId("loading").hidden = true;
  if (!engine) byId("name").focus();
  await listStored();
}

async function listStored() {
  const rows = (await cache.list()).map(({ model, size, stored }) => {
    const amount = stored < size ? `${bytes(stored)} of ${bytes(size)}` : bytes(size);
    const remove = () => cache.delete(model).then(listStored);
    return element(
      "li",
      { className: "row" },
      element("div", {}, model, element("p", { className: "note" }, amount)),
      element("button", { ariaLabel: `Open ${model}`, onclick: () => loadModel(model) }, "Open"),
      element("button", { ariaLabel: `Remove ${model}`, onclick: remove }, "Remove"),
    );
  });
  byId("stored-list").replaceChildren(...rows);
  byId("stored").hidden = !rows.length;
}

function loadFiles(files) {
  if (files.length && !byId("choices").disabled) loadModel([...files]);
}

for (const tab of tabs) tab.onclick = () => show(tab.dataset.view);
for (const preset of document.querySelectorAll("[data-model]")) preset.onclick = () => loadModel(preset.dataset.model);
byId("by-name").onsubmit = (event) => {
  event.preventDefault();
  loadModel(byId("name").value.trim());
};
byId("drop").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  loadFiles(target.files);
  target.value = ""; // so that the same file can be chosen again
};
for (const type of ["dragover", "dragleave", "drop"])
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") loadFiles(event.dataTransfer.files);
  });
await listStored();
