import { html, nothing } from "lit-html";
import { live } from "lit-html/directives/live.js";
import type { CheckPromotionResponse } from "../gen/evals_api/v1/gate_pb.js";
import { Verdict } from "../gen/evals_api/v1/results_pb.js";
import { icon } from "../parts/icons.js";
import { direction } from "../parts/text.js";
import { notice } from "../parts/verdict.js";
import { CHANGED, type Promotion } from "./promotion.js";

/** What the page around the dialog has said, and what the person has typed so far. */
export interface Host {
  actor?: string;
  detailsUrl?: string;
  mayOverride: boolean;
  close?: () => void;
  draft: { actor: string; reason: string };
}

const BLOCKED: Record<number, string> = {
  [Verdict.UNSPECIFIED]: "Blocked until the evaluation passes.",
  [Verdict.FAIL]: "Blocked, because the evaluation failed.",
  [Verdict.ERROR]: "Blocked, because the evaluation reached no verdict.",
};

export function actions(promotion: Promotion, host: Host) {
  const { decision, refusal, busy, promoted, overriding } = promotion;
  if (promoted) {
    const how = decision?.override ? `, under the override by ${decision.override.actor}` : "";
    return notice("pass", `Promotion requested${how}.`);
  }
  return html`${refusal ? notice("fail", refusal, "alert") : nothing}
  ${promotion.outdated ? outdated(promotion) : nothing}
  ${busy ? notice("running", busy) : nothing}
  ${overriding ? overrideForm(promotion, host) : choices(promotion, host)}`;
}

function outdated(promotion: Promotion) {
  if (promotion.decision?.allowed) {
    return notice(
      "warn",
      "The result has changed, and this build needs no override now. Go back to promote it.",
      "alert",
    );
  }
  const accept = html`<button type="button" @click=${() => promotion.setOverriding(true)}>I have read it</button>`;
  return notice("warn", CHANGED, "alert", accept);
}

function choices(promotion: Promotion, host: Host) {
  const { decision, outage, canEvaluate } = promotion;
  const current = outage ? undefined : decision;
  const button = (text: string, style: string, action: () => unknown) =>
    html`<button type="button" class=${style} aria-disabled=${Boolean(promotion.busy)} @click=${action}>${text}</button>`;
  const [text, style] = current?.warning
    ? ["Promote with a warning", "primary warn"]
    : ["Promote", "primary"];
  return html`<div class="choices">
    <p class="ruling" id="ruling" role="status">${promotion.busy ? "" : ruling(current, outage)}</p>
    <div class="buttons">
      ${outage ? button("Try again", "", () => promotion.check()) : nothing}
      ${
        current && !current.allowed && !current.cannotOverride && host.mayOverride
          ? button("Override…", "override", () => promotion.setOverriding(true))
          : nothing
      }
      ${
        current && canEvaluate
          ? button(
              current.evaluation?.verdict === Verdict.FAIL ? "Run it again" : "Run evaluation",
              current.allowed ? "" : "primary",
              () => promotion.evaluate(),
            )
          : nothing
      }
      ${
        current?.allowed
          ? button(text, style, () => promotion.promote())
          : html`<button type="button" disabled aria-describedby="ruling">${icon("lock")}Promote</button>`
      }
    </div>
  </div>`;
}

function ruling(decision: CheckPromotionResponse | undefined, outage: string): string {
  if (!decision) return outage ? "Nothing can be promoted until the gate answers." : "";
  if (decision.allowed) return decision.warning || decision.evaluation ? decision.message : "";
  // Only the service can say why a later pass did not lift this result.
  if (decision.evaluation && decision.earlierAttempts) return `Blocked. ${decision.message}`;
  return BLOCKED[decision.evaluation?.verdict ?? Verdict.UNSPECIFIED] ?? decision.message;
}

function overrideForm(promotion: Promotion, { actor, draft }: Host) {
  const keep = (event: Event) => {
    const field = event.target as HTMLInputElement;
    draft[field.name as keyof typeof draft] = field.value;
    field.dir = direction(field.value);
    field.setCustomValidity(field.value.trim() ? "" : "Write something here.");
  };
  const submit = (event: Event) => {
    event.preventDefault();
    void promotion.override(actor || draft.actor, draft.reason);
  };
  const busy = Boolean(promotion.busy);
  const back = () => promotion.setOverriding(false);
  const backOnEscape = (event: KeyboardEvent) => {
    if (event.key !== "Escape") return;
    // A <dialog> around the element would close on this key.
    event.preventDefault();
    back();
  };
  return html`<form class="stack" @submit=${submit} @input=${keep} @keydown=${backOnEscape}>
    <label class="field">
      <b>Why should this ship anyway?</b>
      <textarea name="reason" rows="2" required maxlength="2000" ?readonly=${busy} dir=${direction(draft.reason)} .value=${live(draft.reason)}></textarea>
    </label>
    ${
      actor
        ? nothing
        : html`<label class="field">
            <b>Your name</b>
            <input name="actor" required maxlength="200" autocomplete="name" .value=${live(draft.actor)} />
          </label>`
    }
    <div class="choices">
      <p class="ruling">This goes into the audit log${actor ? ` as ${actor}` : ""}, and covers only this result.</p>
      <div class="buttons">
        <button type="button" ?disabled=${busy} @click=${back}>Back</button>
        <button type="submit" class="primary fail" aria-disabled=${busy || promotion.outdated}>Override and promote</button>
      </div>
    </div>
  </form>`;
}
