/** Paths as the model writes them. */

import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

const ODD_SPACES = /[\u00a0\u2000-\u200a\u202f\u205f\u3000]/g;

/** Reads a path as Pi's tools do, but with the sandbox's folders. @param {{cwd: string, home: string}} inside @param {string} [given] */
export function resolveInside({ cwd, home }, given = "") {
  const path = given
    .replace(ODD_SPACES, " ")
    .replace(/^@/, "")
    .replace(/^~(?=\/|$)/, () => home);
  return resolve(cwd, path.startsWith("file://") ? fileURLToPath(path) : path);
}
