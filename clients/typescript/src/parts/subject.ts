import { type Evaluation, type Run, State } from "../gen/evals_api/v1/results_pb.js";

/** What has a verdict: a gate, or a run on its own. */
export type Subject = Evaluation | Run;

export function isGate(subject: Subject): subject is Evaluation {
  return subject.$typeName === "evals_api.v1.Evaluation";
}

export function testedRun(subject: Subject): Run | undefined {
  return isGate(subject) ? subject.candidate : subject;
}

export function mainRun(subject: Subject): Run | undefined {
  return isGate(subject) ? subject.baseline : undefined;
}

export function hasEnded(subject: Subject): boolean {
  return subject.state === State.FINISHED || subject.state === State.CANCELLED;
}
