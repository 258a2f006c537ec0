/** An extension's tool may ignore its signal, and Pi would then wait for it for ever. */

import { addAbortListener } from "node:events";

const GRACE_MS = 1000;

/** @type {WeakSet<object>} */
const wrapped = new WeakSet();

/** Soon after an abort, the tool is left behind. @param {{execute: (...call: any[]) => Promise<unknown>}} tool */
export function makeAbortable(tool) {
  if (wrapped.has(tool)) return;
  wrapped.add(tool);
  const execute = tool.execute.bind(tool);
  tool.execute = async (id, args, signal, ...rest) => {
    const { promise: overdue, reject } = Promise.withResolvers();
    const giveUp = () => setTimeout(reject, GRACE_MS, new Error("The tool call was aborted."));
    const listener = signal && addAbortListener(signal, giveUp);
    try {
      return await Promise.race([execute(id, args, signal, ...rest), overdue]);
    } finally {
      listener?.[Symbol.dispose]();
    }
  };
}
