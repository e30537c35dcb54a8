/** However often the result is called, `draw` runs once before the next paint. */
export function oncePerFrame(draw: () => void): () => void {
  let waiting = false;
  return () => {
    if (waiting) return;
    waiting = true;
    requestAnimationFrame(() => {
      waiting = false;
      draw();
    });
  };
}

const PATIENCE_MS = 20_000;

/** Makes a call that a person is waiting for, so that the wait always ends. `stop` ends it early. */
export async function inTime<T>(call: (signal: AbortSignal) => Promise<T>, stop?: AbortSignal): Promise<T> {
  const late = new AbortController();
  const error = new Error("The evaluation service did not answer in time.");
  const timer = setTimeout(() => late.abort(error), PATIENCE_MS);
  try {
    return await call(stop ? AbortSignal.any([stop, late.signal]) : late.signal);
  } finally {
    clearTimeout(timer);
  }
}
