/** A thousand starts in one loop turn would stall pings and aborts, so each waits for a turn of its own. */

/** @type {((value?: unknown) => void)[]} */
const waiting = [];

export function ownTurn() {
  return new Promise((resolve) => {
    if (waiting.push(resolve) === 1) setImmediate(admitOne);
  });
}

function admitOne() {
  waiting.shift()?.();
  if (waiting.length) setImmediate(admitOne);
}
