import type { DescMethod, Message } from "@bufbuild/protobuf";
import type { Event } from "../gen/evals_api/v1/events_pb.js";
import { Code, EvalsApiError, hasCode } from "./errors.js";
import type { Request, Transport } from "./transport.js";

export interface StreamOptions {
  /** Stops following. The work itself goes on. */
  signal?: AbortSignal;
  /** How long to keep trying after the connection drops. Default: 300. */
  resumeSeconds?: number;
  /** Called with false when the connection drops, and with true when it is open. */
  onConnection?: (connected: boolean) => void;
}

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 3000;

/** Yields each numbered event once, in order, through any number of dropped connections. */
export async function* resumingStream(
  transport: Transport,
  first: DescMethod,
  original: Request,
  { signal, resumeSeconds = 300, onConnection }: StreamOptions,
): AsyncGenerator<Event> {
  const watch = first.parent.methods.find((method) => method.name.startsWith("Watch")) ?? first;
  const given = original as { id?: string; afterSequence?: number; requestId?: string };
  // With an id, a start that is sent twice starts one gate.
  const start = first.input.field.requestId
    ? { ...original, requestId: given.requestId || randomId() }
    : original;
  let { id, afterSequence = 0 } = given;
  let opened = false;
  let heardAt = 0;
  let pause = FIRST_PAUSE_MS;
  const onOpen = () => {
    if (!opened) heardAt = Date.now();
    opened = true;
    onConnection?.(true);
  };

  for (;;) {
    const [method, request] = id || first === watch ? [watch, { id, afterSequence }] : [first, start];
    try {
      let heard = false;
      for await (const response of transport.stream(method, request, onOpen, signal)) {
        const { event } = response as Message & { event?: Event };
        [heard, heardAt, pause] = [true, Date.now(), FIRST_PAUSE_MS];
        if (!event || event.sequence <= afterSequence) continue;
        afterSequence = event.sequence;
        if (event.kind.case === "started") id = event.kind.value.subject.value?.id;
        yield event;
        if (event.kind.case === "finished") return;
        if (event.kind.case === "variants" && event.kind.value.outcome) return;
      }
      // The caller asked for what follows the last event.
      if (!heard && afterSequence > 0 && afterSequence === given.afterSequence) return;
      throw new EvalsApiError(Code.UNAVAILABLE, "The stream ended before the result.");
    } catch (error) {
      // A comparison is not stored, so asking again would start it from the beginning.
      if (first.name === "CompareVariants") throw error;
      // An address that never answered is more likely wrong than restarting.
      if (!opened || !hasCode(error, Code.UNAVAILABLE) || Date.now() - heardAt > resumeSeconds * 1000) {
        throw error;
      }
    }
    onConnection?.(false);
    await new Promise((wake) => setTimeout(wake, pause * (0.5 + Math.random() / 2)));
    pause = Math.min(pause * 2, LONGEST_PAUSE_MS);
  }
}

/** `crypto.randomUUID` is missing from pages that are not served over HTTPS. */
export function randomId(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
