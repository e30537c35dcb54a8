import { type Timestamp, timestampDate } from "@bufbuild/protobuf/wkt";
import type { Deployment } from "../gen/evals_api/v1/results_pb.js";

export const NOT_MEASURED = "-";

/** For figures that arrive row by row, which the server does not word: a score, or a running mean. */
export function figure(value: number | undefined): string {
  return value === undefined ? NOT_MEASURED : formatter(decimals(Math.abs(value))).format(value);
}

function decimals(size: number): number {
  if (size >= 10) return size >= 100 ? 0 : 1;
  // A cost of a few millionths of a dollar must not read as zero.
  return size >= 5e-7 && size < 0.001 ? 6 : 3;
}

const formatters: Intl.NumberFormat[] = [];

function formatter(digits: number): Intl.NumberFormat {
  const options = {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
    signDisplay: "negative",
  } as const;
  formatters[digits] ??= new Intl.NumberFormat("en", options);
  return formatters[digits];
}

export function whole(value: number): string {
  return formatter(0).format(value);
}

/** A threshold, as its author wrote it. */
export function limit(value: number): string {
  return value.toLocaleString("en", { maximumSignificantDigits: 6 });
}

export function count(number: number, noun: string): string {
  return `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function shortCommit(commit: string): string {
  return /^[0-9a-f]{7,64}$/i.test(commit) ? commit.slice(0, 7) : commit;
}

export function buildName(deployment: Partial<Pick<Deployment, "commit" | "id" | "url">> = {}): string {
  return shortCommit(deployment.commit ?? "") || deployment.id || deployment.url || "the suite's target";
}

export function when(moment: Timestamp | undefined): string {
  return moment ? timestampDate(moment).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }) : "";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
