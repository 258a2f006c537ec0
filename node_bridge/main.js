/** The worker: hosts Pi sessions for one Python process, and leaves nothing behind when that is gone. */

import { rmSync, writeSync } from "node:fs";
import { flushCompileCache } from "node:module";
import { Channel, PROTOCOL_VERSION } from "./channel.js";
import { Host } from "./host.js";
import { kill, sweep } from "./ownership.js";

const FRAME_DESCRIPTOR = 3;
const [temp] = process.argv.slice(2);

/** @param {string[]} folders */
function cleanUp(folders) {
  sweep();
  for (const folder of folders) {
    try {
      rmSync(folder, { recursive: true, force: true, maxRetries: 2 });
    } catch {
      // One stubborn folder must not keep the others.
    }
  }
}

/** To dismiss a worker, Python closes only its own half of the socket. */
function orphaned() {
  try {
    writeSync(FRAME_DESCRIPTOR, "\n");
    return false;
  } catch (error) {
    return /** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN";
  }
}

function leave() {
  cleanUp(host.scratch && orphaned() ? [temp, host.scratch] : [temp]);
  flushCompileCache();
  // An orderly exit waits for Node's file threads, and one that reads a named pipe may never return.
  process.on("exit", () => kill(process.pid));
  process.exit(0);
}

// Python may be getting the same signal. If it is not, its recovery needs the tasks' workspaces.
process.on("SIGTERM", () => {
  cleanUp([temp]);
  process.removeAllListeners("SIGTERM");
  process.kill(process.pid, "SIGTERM");
});

// Python reads these, so they break when it dies: that must not pre-empt the clean-up.
process.stdout.on("error", () => {});
process.stderr.on("error", () => {});

const channel = new Channel(FRAME_DESCRIPTOR, (frame) => host.receive(frame), leave);
const host = new Host(channel, temp);
channel.send({ type: "hello", protocol: PROTOCOL_VERSION });
// A worker that is killed never writes the cache at exit.
setTimeout(flushCompileCache, 2000).unref();
