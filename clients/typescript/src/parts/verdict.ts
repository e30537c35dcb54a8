import { html, nothing } from "lit-html";
import { type Reason, Verdict } from "../gen/evals_api/v1/results_pb.js";
import { count } from "./format.js";
import { icon } from "./icons.js";
import type { Subject } from "./subject.js";
import { capital, wordsOf } from "./wording.js";

export type Tone = "pass" | "warn" | "fail" | "error" | "running" | "none";

export interface Standing {
  tone: Tone;
  word: string;
}

export const VERDICTS: Record<number, Standing> = {
  [Verdict.PASS]: { tone: "pass", word: "Pass" },
  [Verdict.WARN]: { tone: "warn", word: "Warn" },
  [Verdict.FAIL]: { tone: "fail", word: "Fail" },
  [Verdict.ERROR]: { tone: "error", word: "Error" },
};

export function verdictStanding(verdict: Verdict): Standing {
  return VERDICTS[verdict] ?? { tone: "none", word: "No verdict" };
}

const STATUS_TONES: Record<string, Tone> = { cancelled: "error", queued: "running", running: "running" };

export function standing(subject: Subject): Standing {
  const { status } = wordsOf(subject);
  return { tone: STATUS_TONES[status] ?? verdictStanding(subject.verdict).tone, word: capital(status) };
}

export function badge({ tone, word }: Standing) {
  return html`<span class="badge ${tone}">${icon(tone)}${word}</span>`;
}

export function banner(tone: Tone, heading: string, detail: unknown = nothing) {
  return html`<div class="banner ${tone}">
    ${icon(tone)}
    <div><p class="headline" role="status" tabindex="-1">${heading}</p>${detail}</div>
  </div>`;
}

/** Reasons past the first `shown` are folded. */
export function verdictBanner(subject: Subject, shown = Infinity) {
  const { tone, word } = standing(subject);
  const reasons = subject.reasons.map((reason) => reasonItem(reason, subject.verdict));
  const list = (items: unknown[]) => (items.length ? html`<ul class="reasons">${items}</ul>` : nothing);
  const rest = reasons.slice(shown);
  const more = rest.length
    ? html`<details><summary>${count(rest.length, "more reason")}</summary>${list(rest)}</details>`
    : nothing;
  return banner(tone, `${word}: ${wordsOf(subject).headline}`, [list(reasons.slice(0, shown)), more]);
}

function reasonItem({ verdict, message }: Reason, overall: Verdict) {
  const milder = verdict !== overall && VERDICTS[verdict];
  return html`<li>${milder ? html`<b>${milder.word}:</b> ` : nothing}${message}</li>`;
}

/** `action` is a button or a link. It stands outside the text that a screen reader announces. */
export function notice(
  tone: Tone,
  text: unknown,
  role: "alert" | "status" = "status",
  action: unknown = nothing,
) {
  return html`<div class="notice ${tone}">${icon(tone)}<p role=${role}>${text}</p>${action}</div>`;
}
