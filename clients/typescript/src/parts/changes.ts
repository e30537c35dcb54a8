import { html, nothing } from "lit-html";
import type { Comparison, QuestionChange } from "../gen/evals_api/v1/results_pb.js";
import type { Turn } from "../gen/evals_api/v1/rows_pb.js";
import type { QuestionWording, Wording } from "../gen/evals_api/v1/wording_pb.js";
import { turns } from "./conversation.js";
import { direction, markDifferences, quoted } from "./text.js";
import { facts } from "./wording.js";

export function lostQuestions({ lost, lostCount, gainedCount }: Comparison, words: Wording) {
  if (!lostCount && !gainedCount) return nothing;
  return html`<div class="lost">
    <h3>${words.changes}</h3>
    ${lost.map((change, place) => question(change, place === 0, words.lost[place]))}
    ${lostCount > lost.length ? html`<p class="muted">These are the worst ${lost.length}.</p>` : nothing}
  </div>`;
}

function question(change: QuestionChange, open: boolean, words?: QuestionWording) {
  const { input, baselineAnswer, candidateAnswer } = change;
  const [main, candidate] = markDifferences(baselineAnswer, candidateAnswer);
  return html`<details ?open=${open}>
    <summary>
      <span class="asked" dir=${direction(input)}>${input}</span>
      <small>${words?.score}</small>
    </summary>
    <div class="stack">
      <div class="sides">
        ${quoted("Main", baselineAnswer, main)}${quoted("Candidate", candidateAnswer, candidate)}
      </div>
      ${facts(words?.details)} ${conversation(change)}
    </div>
  </details>`;
}

function conversation({ baselineTurns, candidateTurns, turnsLeftOut }: QuestionChange) {
  if (candidateTurns.length < 2) return nothing;
  const side = (name: string, transcript: Turn[], other: Turn[]) =>
    html`<div class="stack passages"><p class="label">${name}</p>${turns(transcript, other, turnsLeftOut)}</div>`;
  return html`<details class="section conversation">
    <summary>The conversation up to here</summary>
    <div class="sides">${side("Main", baselineTurns, candidateTurns)}${side("Candidate", candidateTurns, baselineTurns)}</div>
  </details>`;
}
