import { html, nothing } from "lit-html";
import type { RowComparison } from "../gen/evals_api/v1/runs_pb.js";
import { buildName, when } from "../parts/format.js";
import { metrics } from "../parts/metrics.js";
import { hasEnded, isGate, mainRun, type Subject, testedRun } from "../parts/subject.js";
import { standing, verdictBanner } from "../parts/verdict.js";
import { dotted, facts, sectionBody, wordsOf } from "../parts/wording.js";
import type { Page } from "./page.js";
import { type Correcting, preview, Questions } from "./questions.js";

/** Whether both sides answered, so that their answers can stand side by side. */
export function isCompared(subject: Subject): boolean {
  return Boolean(mainRun(subject) && subject.comparison?.metrics.length);
}

export function resultTitle(subject: Subject): string {
  const deployment = testedRun(subject)?.deployment;
  const build = deployment?.commit || deployment?.id ? buildName(deployment) : "";
  return `${deployment?.instance || subject.suite} ${build}`.trim();
}

export function resultHeading(subject: Subject, links: unknown = nothing) {
  const { against, extent, changes } = wordsOf(subject);
  const what = `${isGate(subject) ? "Evaluation" : "Run"} of the suite ${subject.suite}`;
  const about = dotted(what, against, hasEnded(subject) && extent, changes);
  return html`<div class="title">
    <div><h1>${resultTitle(subject)}</h1><p class="muted">${about}</p></div>
    ${links}
  </div>`;
}

/** An ended result. The same for a page of the server and for a file. */
export function showResult(
  show: Page["show"],
  subject: Subject,
  rows: AsyncIterable<RowComparison[]>,
  links?: unknown,
  correcting?: Correcting,
): Promise<void> {
  const { comparison, createdAt, startedBy, id } = subject;
  const words = wordsOf(subject);
  const questions = testedRun(subject)?.rounds ? new Questions(isCompared(subject), correcting) : undefined;
  const card = (title: string, body: unknown) =>
    html`<section class="card stack"><h2>${title}</h2>${body}</section>`;
  const started = { label: "Started", text: `${when(createdAt)}, by ${startedBy}` };
  show(
    `${standing(subject).word}: ${resultTitle(subject)}`,
    html`${resultHeading(subject, links)} ${verdictBanner(subject)}
    ${comparison?.metrics.length ? html`<section class="card" aria-label="Metrics">${metrics(subject)}</section>` : nothing}
    ${questions?.element}
    <div class="pair">
      ${words.sections.map((section) => card(section.title, sectionBody(section)))}
      ${card("Details", facts([...words.facts, started, { label: "Id", text: id }]))}
    </div>`,
  );
  const lost = comparison?.lost.map((change, at) => preview(change, words.lost[at]));
  return questions?.load(rows, lost ?? []) ?? Promise.resolve();
}
