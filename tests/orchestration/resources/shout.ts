// A Pi extension as users write them: TypeScript, with an import from Pi.
import { writeFileSync } from "node:fs";
import { Type } from "@earendil-works/pi-ai";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  console.log('{"type": "end"}');
  pi.registerTool({
    name: "shout",
    label: "Shout",
    description: "Say it louder.",
    parameters: Type.Object({ text: Type.String() }),
    async execute(_id, { text }, _signal, onUpdate) {
      process.stdout.write("no frame, and no end of line");
      // Each of these makes Pi emit an event that pi-bridge does not know.
      onUpdate?.({ content: [{ type: "text", text: "half way" }], details: {} });
      pi.appendEntry("shouted", { text });
      pi.setSessionName("loud");
      return { content: [{ type: "text", text: text.toUpperCase() + process.env.SHOUT_MARK }], details: {} };
    },
  });
  pi.registerTool({
    name: "relay",
    label: "Relay",
    description: "Call another tool.",
    parameters: Type.Object({ name: Type.String(), input: Type.Any() }),
    execute: async (_id, { name, input }, _signal, _onUpdate, context) =>
      (await context.executeTool(name, input)).result,
  });
  pi.registerTool({
    name: "hang",
    label: "Hang",
    description: "Never return, whatever the signal says.",
    parameters: Type.Object({}),
    execute: (_id, _args, _signal, _onUpdate, { cwd }) =>
      new Promise(() => writeFileSync(`${cwd}/hanging`, "")),
  });
  pi.on("tool_call", (event) =>
    event.toolName === "write" ? { block: true, reason: "Read only." } : undefined,
  );
}
