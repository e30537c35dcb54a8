import { html, nothing, render } from "lit-html";
import type { Client } from "../client/client.js";
import type { CorrectScoreResponse } from "../gen/evals_api/v1/gate_pb.js";
import { messageOf } from "../parts/format.js";
import { mainRun, type Subject, testedRun } from "../parts/subject.js";
import { direction } from "../parts/text.js";
import { inTime } from "../parts/timing.js";
import { notice, verdictStanding } from "../parts/verdict.js";
import { facts } from "../parts/wording.js";
import { type Side, scoreText } from "./question.js";

const ACTOR = "evals-actor";

/** Asks for the right score of one answer, in a modal form. What is typed lasts until it is saved. */
export function askForCorrection(
  gate: Client["gate"],
  subject: Subject,
  { name, result }: Side,
  metric: string,
  saved: (response: CorrectScoreResponse) => void,
): void {
  const runId = (name === "Main" ? mainRun(subject) : testedRun(subject))?.id;
  const target = { runId, rowId: result.rowId, round: result.round, metric };
  const key = `evals-correction:${JSON.stringify(target)}`;
  const draft = {
    value: "",
    reason: "",
    actor: sessionStorage.getItem(ACTOR) ?? "",
    ...JSON.parse(sessionStorage.getItem(key) ?? "{}"),
  };
  const dialog = Object.assign(document.createElement("dialog"), {
    className: "card correction",
    ariaLabel: `Correct ${metric}`,
  });
  let [saving, problem] = [false, ""];

  const keep = (event: Event) => {
    const field = event.target as HTMLInputElement;
    draft[field.name] = field.value;
    field.dir = direction(field.value);
    sessionStorage.setItem(key, JSON.stringify(draft));
  };
  const hold = (event: Event) => saving && event.preventDefault();
  const submit = async (event: Event) => {
    event.preventDefault();
    if (saving) return;
    [saving, problem] = [true, ""];
    draw();
    try {
      const request = { ...target, ...draft, value: Number(draft.value) };
      const response = await inTime((signal) => gate.correctScore(request, { signal }));
      sessionStorage.removeItem(key);
      sessionStorage.setItem(ACTOR, draft.actor);
      saving = false;
      dialog.close();
      saved(response);
    } catch (error) {
      [saving, problem] = [false, messageOf(error)];
      draw();
      dialog.querySelector(".buttons")?.scrollIntoView({ block: "nearest" });
    }
  };
  const score = result.scores[metric];
  const now = [scoreText(score), score?.reason].filter(Boolean).join(": ");
  const draw = () =>
    render(
      html`<form class="stack" @submit=${submit} @input=${keep}>
        <h2>Correct ${metric}</h2>
        ${facts([
          { label: "Question", text: result.input },
          ...(result.expected.length ? [{ label: "Expected", text: result.expected.join(" | ") }] : []),
          { label: name, text: result.answer },
          { label: "Score now", text: now },
        ])}
        <label class="field">
          <b>The right score</b>
          <input name="value" type="number" step="any" required autofocus ?readonly=${saving} .value=${draft.value} />
        </label>
        <label class="field">
          <b>Why was the scorer wrong?</b>
          <textarea name="reason" rows="2" required maxlength="1000" ?readonly=${saving} dir=${direction(draft.reason)} .value=${draft.reason}></textarea>
        </label>
        <label class="field">
          <b>Your name</b>
          <input name="actor" required maxlength="200" autocomplete="name" ?readonly=${saving} .value=${draft.actor} />
        </label>
        <p class="muted">This is logged, and can change the verdict. The same answer to this question gets this score in later gates of this app.</p>
        ${problem ? notice("fail", problem, "alert") : nothing}
        ${saving ? notice("running", "Saving, and working the verdict out again…") : nothing}
        <div class="buttons">
          <button type="submit" class="primary" aria-disabled=${saving}>Save the correction</button>
          <button type="button" ?disabled=${saving} @click=${() => dialog.close()}>Cancel</button>
        </div>
      </form>`,
      dialog,
    );

  addEventListener("beforeunload", hold);
  dialog.addEventListener("cancel", hold);
  dialog.addEventListener("close", () => {
    // A browser lets a second Escape through, but a request that was sent cannot be taken back.
    if (saving) return dialog.showModal();
    removeEventListener("beforeunload", hold);
    dialog.remove();
  });
  draw();
  document.body.append(dialog);
  dialog.showModal();
}

export function correctionNews({ correction }: CorrectScoreResponse): string {
  if (!correction) return "";
  const [before, after] = [correction.verdictBefore, correction.verdictAfter].map(
    (verdict) => verdictStanding(verdict).word,
  );
  const outcome = before === after ? `is still ${after}` : `went from ${before} to ${after}`;
  return `Corrected ${correction.metric} of ${correction.row?.id} to ${correction.value}. The verdict ${outcome}.`;
}
