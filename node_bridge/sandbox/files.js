/** File operations inside a sandbox. They fail in the words of Node's own, which Pi hands to the model. */

import { dirname } from "node:path";
import { collect, fields, JobFailure, quote, stream } from "./job.js";

/** @import { Readable } from "node:stream" */
/** @import { Connect } from "./job.js" */

/** What the C library says, the code, and what Node says where that differs. */
const ERRORS = [
  ["No such file or directory", "ENOENT"],
  ["Permission denied", "EACCES"],
  ["Read-only file system", "EROFS"],
  ["Not a directory", "ENOTDIR"],
  ["Operation not permitted", "EPERM"],
  ["No space left on device", "ENOSPC"],
  ["Is a directory", "EISDIR", "illegal operation on a directory"],
  ["File exists", "EEXIST", "file already exists"],
  ["File name too long", "ENAMETOOLONG", "name too long"],
  ["Too many levels of symbolic links", "ELOOP", "too many symbolic links encountered"],
];
const PLAIN = "export LC_ALL=C";
const MKDIR_FAILED = 9;

/** The first bytes of a file. @param {Connect} connect @param {string} path @param {number} bytes @param {AbortSignal} [signal] */
export function readStart(connect, path, bytes, signal) {
  return collect(connect, `${PLAIN}; head -c ${bytes} <${quote(path)}`, { signal }).catch((error) => {
    throw asNode(error, "access", path);
  });
}

/** @param {Connect} connect @param {string} path @param {AbortSignal} [signal] */
export function readChunks(connect, path, signal) {
  return stream(connect, `cat <${quote(path)}`, { signal });
}

/** @param {Connect} connect @param {string} path @param {AbortSignal} [signal] */
export function readFile(connect, path, signal) {
  return collect(connect, `${PLAIN}; cat <${quote(path)}`, { signal }).catch((error) => {
    throw asNode(error, "open", path);
  });
}

/** Makes the folders above it too. @param {Connect} connect @param {string} path @param {Buffer} content @param {AbortSignal} [signal] */
export function writeFile(connect, path, content, signal) {
  return writeStream(connect, path, content, content.length, signal);
}

/** @param {Connect} connect @param {string} path @param {Buffer | Readable} input @param {number} bytes @param {AbortSignal} [signal] */
export async function writeStream(connect, path, input, bytes, signal) {
  const folder = quote(dirname(path));
  const script = `${PLAIN}; [[ -d ${folder} ]] || mkdir -p ${folder} || exit ${MKDIR_FAILED}
    ${bytes ? `head -c ${bytes}` : ":"} >${quote(path)}`;
  await collect(connect, script, { input, signal }).catch((error) => {
    throw error.status === MKDIR_FAILED ? asNode(error, "mkdir", dirname(path)) : asNode(error, "open", path);
  });
}

/**
 * What is at a path and, for a folder, which of its entries are folders. Broken links are left out.
 * @param {Connect} connect @param {string} path @param {AbortSignal} [signal]
 */
export async function list(connect, path, signal) {
  const script = `${PLAIN}; shopt -s dotglob nullglob; path=${quote(path)}
    if [[ ! -e $path ]]; then printf 'missing\\0'
    elif [[ ! -d $path ]]; then printf 'file\\0'
    elif [[ ! -r $path ]]; then printf 'locked\\0'
    else printf 'folder\\0'; for entry in "$path"/*; do
      if [[ -d $entry ]]; then printf 'd%s\\0' "\${entry##*/}"; elif [[ -e $entry ]]; then printf 'f%s\\0' "\${entry##*/}"; fi
    done; fi`;
  const [kind, ...entries] = fields(await collect(connect, script, { signal }));
  return { kind, isFolder: new Map(entries.map((entry) => [entry.slice(1), entry[0] === "d"])) };
}

/** @param {unknown} error @param {string} call @param {string} path */
function asNode(error, call, path) {
  const known = error instanceof JobFailure && ERRORS.find(([words]) => error.message.endsWith(words));
  if (!known) return error;
  const [words, code, description = words.toLowerCase()] = known;
  const place = code === "EISDIR" && call === "access" ? "read" : `${call} '${path}'`;
  return Object.assign(new Error(`${code}: ${description}, ${place}`), { code });
}
