/** The floor: Pi's SDK and Pi's own tools, with one shared runtime and nothing else. One order a line. */

import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [folder, baseUrl] = process.argv.slice(2);
const pi = await import(pathToFileURL(`${folder}/dist/bundle/index.js`).href);

const nothing = async () => undefined;
const credentials = { read: nothing, list: async () => [], modify: nothing, delete: nothing };
const modelRuntime = await pi.ModelRuntime.create({ credentials, modelsPath: null, refreshOnCreate: false });
const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
const limits = { contextWindow: 100_000_000, maxTokens: 16_384 };
const models = [{ id: "instant", name: "instant", reasoning: false, input: ["text"], cost, ...limits }];
modelRuntime.registerProvider("bench", { baseUrl, api: "openai-completions", apiKey: "key", models });
await modelRuntime.setRuntimeApiKey("bench", "key");
const model = modelRuntime.getModel("bench", "instant");

async function open(cwd) {
  const extensions = { extensions: [], errors: [], runtime: pi.createExtensionRuntime() };
  const resourceLoader = {
    getExtensions: () => extensions,
    getSkills: () => ({ skills: [], diagnostics: [] }),
    getPrompts: () => ({ prompts: [], diagnostics: [] }),
    getThemes: () => ({ themes: [], diagnostics: [] }),
    getAgentsFiles: () => ({ agentsFiles: [] }),
    getSystemPrompt: () => undefined,
    getAppendSystemPrompt: () => [],
  };
  const { session } = await pi.createAgentSession({
    cwd,
    model,
    modelRuntime,
    resourceLoader,
    thinkingLevel: "off",
    sessionManager: pi.SessionManager.inMemory(cwd),
    settingsManager: pi.SettingsManager.inMemory({ cacheWarming: "off" }),
  });
  return session;
}

const kept = [];

async function run(cwd, prompt, keep) {
  const started = performance.now();
  const session = await open(cwd);
  const opened = performance.now();
  const deltas = [];
  const unsubscribe = session.subscribe(({ assistantMessageEvent: event }) => {
    if (event?.type === "text_delta") deltas.push(event.delta);
  });
  await session.prompt(prompt, { expandPromptTemplates: false });
  const seconds = { open: (opened - started) / 1000, send: (performance.now() - opened) / 1000 };
  unsubscribe();
  if (keep) kept.push(session);
  else session.dispose();
  return { answer: deltas.join(""), ...seconds };
}

for await (const line of createInterface({ input: process.stdin })) {
  const { prompt, folders, at_once, keep } = JSON.parse(line);
  const outcomes = [];
  const queue = folders.entries();
  const lane = async () => {
    for (const [index, cwd] of queue) outcomes[index] = await run(cwd, prompt, keep);
  };
  await Promise.all(Array.from({ length: at_once }, lane));
  console.log(JSON.stringify(outcomes));
}
