import { create } from "@bufbuild/protobuf";
import { html } from "lit-html";
import { type Client, pages } from "../client/client.js";
import { Role } from "../gen/evals_api/v1/results_pb.js";
import { type RowComparison, RowComparisonSchema } from "../gen/evals_api/v1/runs_pb.js";
import { Progress, progressBanner, progressView } from "../parts/progress.js";
import { hasEnded, isGate, mainRun, type Subject, testedRun } from "../parts/subject.js";
import { oncePerFrame } from "../parts/timing.js";
import { askForCorrection, correctionNews } from "./correction.js";
import { NO_APP } from "./history.js";
import { link, type Page } from "./page.js";
import type { Correct } from "./question.js";
import { isCompared, resultHeading, resultTitle, showResult } from "./result.js";

// Small enough to be decoded between two frames.
const PAGE = { pageSize: 200, withWording: true };

export async function evaluationPage(page: Page, id: string): Promise<void> {
  const [{ evaluation }, allowed] = await Promise.all([
    page.client.gate.getEvaluation({ id }),
    mayCorrect(page),
  ]);
  if (evaluation) await showStored(page, evaluation, allowed);
}

export async function runPage(page: Page, id: string): Promise<void> {
  const [{ run }, allowed] = await Promise.all([page.client.runs.getRun({ id }), mayCorrect(page)]);
  if (run?.evaluationId) location.replace(link(`evaluations/${run.evaluationId}`));
  else if (run) await showStored(page, run, allowed);
}

async function mayCorrect({ client }: Page): Promise<boolean> {
  return (await client.runs.getCaller({})).scopes.includes("override");
}

async function showStored(page: Page, found: Subject, correctable: boolean, news = ""): Promise<void> {
  const subject = hasEnded(found) ? found : await follow(page, found);
  const correct: Correct = (side, metric) =>
    askForCorrection(page.client.gate, subject, side, metric, (response) =>
      showStored(page, response.result?.subject.value ?? subject, true, correctionNews(response)),
    );
  const correcting = correctable ? { correct, news } : {};
  await showResult(page.show, subject, rowsOf(page.client, subject), links(subject), correcting);
}

async function follow({ client, show }: Page, running: Subject): Promise<Subject> {
  const progress = new Progress();
  let subject = running;
  const draw = oncePerFrame(() => {
    if (hasEnded(subject)) return;
    const rows = progressView(progress, testedRun(subject)?.role ?? Role.CANDIDATE);
    show(
      `Running: ${resultTitle(subject)}`,
      html`${resultHeading(subject)}${progressBanner(progress)}<div class="card" ?hidden=${!progress.round}>${rows}</div>`,
    );
  });
  const onConnection = (connected: boolean) => {
    progress.connected = connected;
    draw();
  };
  draw();
  const watch = isGate(subject) ? client.gate.watchEvaluation : client.runs.watchRun;
  for await (const event of watch({ id: subject.id }, { onConnection, resumeSeconds: Infinity })) {
    if (event.kind.case === "finished") subject = event.kind.value.subject.value ?? subject;
    progress.add(event);
    draw();
  }
  return subject;
}

async function* rowsOf({ runs }: Client, subject: Subject): AsyncGenerator<RowComparison[]> {
  const [id, baselineId] = [testedRun(subject)?.id, mainRun(subject)?.id];
  if (isCompared(subject)) {
    const request = { candidateId: id, baselineId, includeUnchanged: true, ...PAGE };
    for await (const { rows } of pages((pageToken) => runs.compareRuns({ ...request, pageToken })))
      yield rows;
    return;
  }
  for await (const { rows } of pages((pageToken) => runs.listRows({ id, ...PAGE, pageToken }))) {
    yield rows.map((candidate) => create(RowComparisonSchema, { candidate }));
  }
}

function links(subject: Subject) {
  if (!isGate(subject)) return undefined;
  const instance = subject.candidate?.deployment?.instance || NO_APP;
  return html`<a href=${link("history", { suite: subject.suite, instance })}>History of this app</a>`;
}
