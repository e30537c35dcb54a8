import type { Client } from "../client/client.js";
import { randomId } from "../client/resume.js";
import type { CheckPromotionResponse } from "../gen/evals_api/v1/gate_pb.js";
import { messageOf } from "../parts/format.js";
import { Progress } from "../parts/progress.js";
import { hasEnded } from "../parts/subject.js";
import { inTime } from "../parts/timing.js";
import type { Builds } from "./builds.js";

export const CHANGED = "The result has changed since you looked. Read it again before you decide.";

/** The state of one dialog. Only CheckPromotion ever says that a build may ship. */
export class Promotion {
  decision?: CheckPromotionResponse;
  /** Why there is no current decision. Nothing can be promoted meanwhile. */
  outage = "";
  /** Why the last action did not go through. */
  refusal = "";
  progress = new Progress();
  /** What the dialog is waiting for, in words, or nothing. */
  busy = "";
  /** While the override form is open, the decision that its reason is about. */
  overriding?: CheckPromotionResponse;
  promoted = false;

  private readonly life = new AbortController();
  private following?: { id: string; stop: AbortController };
  private withdrawn = false;
  private checks = 0;
  private shown = 0;
  private requestId = randomId();

  constructor(
    private readonly gate: Client["gate"],
    readonly builds: Builds,
    private readonly changed: () => void,
    /** Tells the host to promote, and returns false if the dialog has been closed meanwhile. */
    private readonly allow: (decision: CheckPromotionResponse) => boolean,
  ) {}

  /** Without an address, the service would ask production and file the result under this build. */
  get canEvaluate(): boolean {
    const { offerEvaluation, cannotEvaluate } = this.decision ?? {};
    return Boolean(offerEvaluation && !cannotEvaluate && this.builds.deployment.url);
  }

  /** Whether the result changed under the open override form. The form stays, so that no typing is lost. */
  get outdated(): boolean {
    const { overriding, decision, busy } = this;
    return Boolean(overriding && decision && !busy && !sameResult(overriding, decision));
  }

  close(): void {
    this.life.abort();
    this.following?.stop.abort();
  }

  /** The person has left, so a request that is under way must not end in a promotion, even if they return. */
  withdraw(): void {
    this.withdrawn = true;
  }

  async check(): Promise<CheckPromotionResponse | undefined> {
    const turn = ++this.checks;
    let decision: CheckPromotionResponse | undefined;
    let outage = "";
    try {
      decision = await this.call((signal) => this.gate.checkPromotion(this.builds, { signal }));
    } catch (error) {
      outage = messageOf(error);
    }
    if (this.life.signal.aborted) return undefined;
    if (turn > this.shown) {
      [this.shown, this.outage] = [turn, outage];
      if (decision) this.show(decision);
      this.changed();
    }
    return decision;
  }

  evaluate(): Promise<void> {
    return this.act("Starting the evaluation…", async () => {
      const { deployment: candidate, main } = this.builds;
      await this.call((signal) =>
        this.gate.startEvaluation({ candidate, main, requestId: this.requestId }, { signal }),
      );
      this.requestId = randomId();
      await this.check();
    });
  }

  promote(): Promise<void> {
    return this.act("Checking once more…", () => this.confirm(this.decision));
  }

  async override(actor: string, reason: string): Promise<void> {
    const seen = this.overriding;
    if (!seen || this.outdated) return;
    await this.act("Logging the override, and then promoting…", async () => {
      const request = { ...this.builds, actor, reason, evaluationId: seen.evaluation?.id ?? "" };
      await this.call((signal) => this.gate.overridePromotion(request, { signal }));
      this.overriding = undefined;
      await this.confirm(seen);
    });
  }

  /** Opens the form on the result now shown, or closes it. A request that is under way cannot be taken back. */
  setOverriding(open: boolean): void {
    if (this.busy) return;
    [this.overriding, this.refusal] = [open ? this.decision : undefined, ""];
    this.changed();
  }

  /** The page may have been open for hours, so the decision is asked for once more. */
  private async confirm(seen?: CheckPromotionResponse): Promise<void> {
    const decision = await this.check();
    if (!decision || this.withdrawn) return;
    if (!decision.allowed || !sameResult(seen, decision)) throw new Error(CHANGED);
    this.promoted = this.allow(decision);
  }

  private call<T>(send: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return inTime(send, this.life.signal);
  }

  private async act(waiting: string, action: () => Promise<void>): Promise<void> {
    if (this.busy) return;
    [this.busy, this.refusal, this.withdrawn] = [waiting, "", false];
    this.changed();
    try {
      await action();
    } catch (error) {
      this.refusal = messageOf(error);
    }
    this.busy = "";
    this.changed();
  }

  private show(decision: CheckPromotionResponse): void {
    if (!sameResult(this.decision, decision) || this.decision?.allowed !== decision.allowed)
      this.refusal = "";
    this.decision = decision;
    const { evaluation } = decision;
    const id = evaluation && !hasEnded(evaluation) ? evaluation.id : undefined;
    if (id === this.following?.id) return;
    this.following?.stop.abort();
    this.following = id ? { id, stop: new AbortController() } : undefined;
    if (this.following) void this.follow(this.following.id, this.following.stop.signal);
  }

  private async follow(id: string, signal: AbortSignal): Promise<void> {
    const progress = new Progress();
    this.progress = progress;
    const onConnection = (connected: boolean) => {
      progress.connected = connected;
      if (connected && this.outage) void this.check();
      this.changed();
    };
    try {
      const options = { signal, onConnection, resumeSeconds: Infinity };
      for await (const event of this.gate.watchEvaluation({ id }, options)) {
        progress.add(event);
        this.changed();
      }
      await this.check();
    } catch {
      if (signal.aborted) return;
      // The next check watches again, and finds the verdict even if no stream gets through.
      this.following = undefined;
      onConnection(false);
    }
  }
}

function sameResult(one: CheckPromotionResponse | undefined, other: CheckPromotionResponse): boolean {
  return (
    one?.evaluation?.id === other.evaluation?.id && one?.evaluation?.verdict === other.evaluation?.verdict
  );
}
