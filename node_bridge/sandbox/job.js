/**
 * Runs one script inside a sandbox, through a fresh `bash` that reads its standard input.
 *
 * All goes over that input and output, so no value shows in a process list and no prefix has to quote anything.
 * The answer is: whatever a login prints, TOKEN, the script's output, TOKEN, its status and errors, TOKEN.
 * A further line of input, or its end, kills the script's process group: so it also dies with its client.
 */

import { randomUUID } from "node:crypto";
import { ownTurn } from "../pace.js";

/** @import { Readable, Writable } from "node:stream" */

/**
 * @typedef {object} Connection A shell inside.
 * @property {Writable} stdin
 * @property {Readable} stdout
 * @property {() => void} hangUp Ends its input.
 * @property {() => void} drop Gives up on it.
 * @property {() => Promise<string>} failure Why its output ended early.
 *
 * @typedef {() => Promise<Connection>} Connect
 * @typedef {{input?: Buffer | Readable, signal?: AbortSignal}} JobOptions A script must count its input: no end comes.
 */

export const MAX_BYTES = 256 * 1024 * 1024;
/** How long a job that was told to stop may take. */
const GRACE_MS = 2000;

/** The script ran, and ended with a status other than 0. */
export class JobFailure extends Error {
  /** @param {number} status @param {string} errors */
  constructor(status, errors) {
    super(errors);
    this.status = status;
  }
}

/** @param {string} text */
export function quote(text) {
  if (text.includes("\0")) throw new Error("A command or a path cannot contain NUL.");
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/** Yields a script's output. Leaving the loop stops it. @param {Connect} connect @param {string} script @param {JobOptions} [options] */
export async function* stream(connect, script, { input, signal } = {}) {
  await ownTurn();
  signal?.throwIfAborted();
  const shell = await connect();
  const token = randomUUID();
  /** @type {NodeJS.Timeout | undefined} */
  let grace;
  const stop = () => {
    // A write gets the time to finish, as half a file is lost work.
    if (!input) shell.stdin.write("\n");
    grace = setTimeout(shell.drop, GRACE_MS);
  };
  shell.stdin.write(launcher(script, token, Boolean(input)));
  if (signal?.aborted) stop();
  else signal?.addEventListener("abort", stop);
  try {
    let section = 0;
    let ending = "";
    for await (const piece of split(shell.stdout, token)) {
      if (piece && section === 1) yield piece;
      else if (piece && section === 2) ending = (ending + piece).slice(0, 4096);
      else if (!piece && ++section === 3) break;
      else if (!piece && section === 1 && input) send(input, shell.stdin);
    }
    if (section < 3 || !input) signal?.throwIfAborted();
    if (section < 3) throw new Error(await shell.failure());
    const status = Number.parseInt(ending, 10);
    if (status) throw new JobFailure(status, ending.replace(/^\d+ /, "").trim());
  } finally {
    clearTimeout(grace);
    signal?.removeEventListener("abort", stop);
    if (input && "destroy" in input) input.destroy();
    shell.hangUp();
    // Later output is read and dropped, or a background server would block on it.
    shell.stdout.resume();
  }
}

/** A script's whole output. @param {Connect} connect @param {string} script @param {JobOptions} [options] */
export async function collect(connect, script, options) {
  const chunks = [];
  let bytes = 0;
  for await (const chunk of stream(connect, script, options)) {
    bytes += chunk.length;
    if (bytes > MAX_BYTES) throw new Error(`That is more than the ${MAX_BYTES} bytes that a tool can load.`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Output whose fields each end with NUL. @param {Buffer} output */
export function fields(output) {
  return `${output}`.split("\0").slice(0, -1);
}

/**
 * The new process name keeps an agent's `pkill bash` off the shells that report back. `cat` keeps the client
 * connected while a background job holds the output, which would otherwise die of a broken pipe.
 * @param {string} script @param {string} token @param {boolean} takesInput
 */
function launcher(script, token, takesInput) {
  const watched = `set -m; script </dev/null & job=$!
    { read -r; kill -KILL -- -$job; } <&0 >/dev/null & set +m
    wait $job; status=$?; kill -KILL $!; exit $status`;
  return `script() { exec 2>&1 >&3 3>&-\n${script}\n}
  { printf pi-bridge >/proc/self/comm; } 2>/dev/null
  { printf ${token}; errors=$(${takesInput ? "script" : watched})
    printf '${token}%s %s${token}' $? "\${errors:0:2000}"; } 3>&1 2>/dev/null | cat; exit\n`;
}

/** @param {Buffer | Readable} input @param {Writable} stdin */
function send(input, stdin) {
  if (Buffer.isBuffer(input)) stdin.write(input);
  else input.pipe(stdin, { end: false });
}

/** Yields the bytes of a stream, with null for each token. @param {Readable} source @param {string} token */
async function* split(source, token) {
  let held = Buffer.alloc(0);
  try {
    for await (const chunk of source.iterator({ destroyOnReturn: false })) {
      held = Buffer.concat([held, chunk]);
      for (let at = held.indexOf(token); at >= 0; at = held.indexOf(token)) {
        yield held.subarray(0, at);
        yield null;
        held = held.subarray(at + token.length);
      }
      yield held.subarray(0, -token.length);
      held = held.subarray(-token.length);
    }
  } catch {
    // A dropped connection ends like any other that is cut short.
  }
  yield held;
}
