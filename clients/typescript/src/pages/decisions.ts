import type { Client } from "../client/client.js";
import { Code, hasCode } from "../client/errors.js";
import { type ReviewItem, ReviewState } from "../gen/evals_api/v1/review_pb.js";
import { messageOf } from "../parts/format.js";
import { inTime } from "../parts/timing.js";

export interface Draft {
  expected: string;
  input: string;
}

export interface Problem {
  message: string;
  /** The way on is to reword the question. */
  reword?: boolean;
  /** The item as another reviewer accepted it. */
  theirs?: ReviewItem;
  /** "accepted" or "dismissed", if another reviewer decided the other way first. */
  decided?: string;
}

function problemOf(error: unknown, item: ReviewItem): Problem {
  const message = messageOf(error);
  if (!hasCode(error, Code.FAILED_PRECONDITION)) return { message };
  const decided = /was already (accepted|dismissed)\./.exec(message)?.[1];
  return { message, decided, reword: !decided && item.messages.length > 0 };
}

/** What a reviewer has typed for an item. It lasts through a reload, until it is saved or they sign out. */
export function draftOf({ traceId }: ReviewItem): Draft {
  return { expected: "", input: "", ...JSON.parse(sessionStorage.getItem(`evals-draft:${traceId}`) ?? "{}") };
}

export function keepDraft(item: ReviewItem, change?: Partial<Draft>): void {
  const key = `evals-draft:${item.traceId}`;
  if (change) sessionStorage.setItem(key, JSON.stringify({ ...draftOf(item), ...change }));
  else sessionStorage.removeItem(key);
}

/** Sends decisions, any number at once. An item changes its state only when the server has said so. */
export class Decisions {
  readonly saving = new Set<ReviewItem>();
  /** Why an item's last decision was not saved. */
  readonly problems = new Map<ReviewItem, Problem>();
  /** The item whose decision was saved last. */
  latest?: ReviewItem;

  constructor(
    private readonly review: Client["review"],
    private readonly changed: () => void,
  ) {}

  /** With `replace`, it takes the place of another reviewer's accept. */
  accept(item: ReviewItem, replace = false): Promise<void> {
    const request = { traceId: item.traceId, ...draftOf(item) };
    return this.send(item, async (signal) => {
      if (replace) await this.review.reopenItem({ traceId: item.traceId }, { signal });
      const { item: kept, conflict } = await this.review.acceptItem(request, { signal });
      if (conflict && kept) {
        // Their rewording may have removed a name, which a new answer must not bring back.
        keepDraft(item, { input: request.input || kept.rewordedInput });
        return { message: `${kept.decidedBy} accepted it first, with other words.`, theirs: kept };
      }
      Object.assign(item, kept);
      keepDraft(item);
      return undefined;
    });
  }

  dismiss(item: ReviewItem): Promise<void> {
    return this.send(item, async (signal) => {
      Object.assign(item, (await this.review.dismissItem({ traceId: item.traceId }, { signal })).item);
    });
  }

  /** What had been accepted becomes the draft, so that it can be corrected and accepted again. */
  reopen(item: ReviewItem): Promise<void> {
    if (item.state === ReviewState.ACCEPTED)
      keepDraft(item, { expected: item.expected, input: item.rewordedInput });
    return this.send(item, async (signal) => {
      Object.assign(item, (await this.review.reopenItem({ traceId: item.traceId }, { signal })).item);
    });
  }

  /** Gives up this reviewer's words for those of the one who accepted the item first. */
  concede(item: ReviewItem): void {
    Object.assign(item, this.problems.get(item)?.theirs);
    this.problems.delete(item);
    keepDraft(item);
    this.changed();
  }

  private async send(
    item: ReviewItem,
    call: (signal: AbortSignal) => Promise<Problem | undefined>,
  ): Promise<void> {
    if (this.saving.has(item)) return;
    this.saving.add(item);
    this.problems.delete(item);
    this.latest = undefined;
    this.changed();
    const problem = await inTime(call).catch((error) => problemOf(error, item));
    this.saving.delete(item);
    if (problem) this.problems.set(item, problem);
    else this.latest = item;
    this.changed();
  }
}
