import { html, nothing } from "lit-html";
import type { Override } from "../gen/evals_api/v1/gate_pb.js";
import { Role, State } from "../gen/evals_api/v1/results_pb.js";
import { buildName, when } from "../parts/format.js";
import { mainRun, type Subject, testedRun } from "../parts/subject.js";
import { type Column, table } from "../parts/table.js";
import { paragraph } from "../parts/text.js";
import { badge, standing, VERDICTS, verdictStanding } from "../parts/verdict.js";
import { capital, dotted, wordsOf } from "../parts/wording.js";
import { type Filter, filters, given } from "./filters.js";
import { empty, heading, link, type Page } from "./page.js";

interface List<Item> {
  title: string;
  detail: string;
  fields: Filter[];
  columns: Column<Item>[];
  advice: unknown;
  load(pageToken: string): Promise<[Item[], string]>;
}

const SUITE = { name: "suite", label: "Suite" };
const INSTANCE = { name: "instance", label: "App" };
const STATES: Record<string, State> = { running: State.RUNNING, queued: State.QUEUED };

async function list<Item>(page: Page, { title, detail, fields, columns, advice, load }: List<Item>) {
  const items: Item[] = [];
  const filtered = fields.some(({ name }) => given(page.query, name));
  let loading = false;
  const more = async (token: string) => {
    if (loading) return;
    loading = true;
    const [found, next] = await load(token);
    loading = false;
    items.push(...found);
    const none = filtered
      ? empty("Nothing matches", html`<a href=${location.pathname}>Clear the filters</a>`)
      : empty(`No ${title.toLowerCase()} yet`, advice);
    page.show(
      title,
      html`${heading(title, detail)} ${filters(page.query, fields)}
      ${items.length ? html`<div class="card flush">${table(columns, items)}</div>` : none}
      ${next ? html`<button type="button" class="more" @click=${() => more(next).catch(page.fail)}>Show more</button>` : nothing}`,
    );
  };
  await more("");
}

function subjectColumns(folder: string): Column<Subject>[] {
  const build = (subject: Subject) => {
    const [tested, main] = [testedRun(subject)?.deployment, mainRun(subject)?.deployment];
    return html`<a href=${link(`${folder}/${subject.id}`)}><b>${buildName(tested)}</b></a>
      ${main?.commit ? html`<small>against ${buildName(main)}</small>` : nothing}`;
  };
  const app = (subject: Subject) => {
    const instance = testedRun(subject)?.deployment?.instance;
    return instance ? html`${instance}<small>suite ${subject.suite}</small>` : `suite ${subject.suite}`;
  };
  const why = (subject: Subject) => {
    const { changes, extent, headline } = wordsOf(subject);
    return html`${subject.reasons[0]?.message ?? capital(headline)}<small>${dotted(changes, extent)}</small>`;
  };
  return [
    { name: "Verdict", cell: (subject) => badge(standing(subject)), style: "tight" },
    { name: "Build", cell: build },
    { name: "App", cell: app },
    { name: "Why", cell: why, style: "wide" },
    {
      name: "Started",
      cell: (subject) => html`${when(subject.createdAt)}<small>by ${subject.startedBy}</small>`,
      style: "tight",
    },
  ];
}

export function evaluationsPage(page: Page): Promise<void> {
  const [suite, instance, commit, status] = ["suite", "instance", "commit", "status"].map((name) =>
    given(page.query, name),
  );
  const verdict = Number(Object.entries(VERDICTS).find(([, { tone }]) => tone === status)?.[0] ?? 0);
  const options: [string, string][] = [
    ["", "Any"],
    ...Object.values(VERDICTS).map(({ tone, word }): [string, string] => [tone, word]),
    ["running", "Running"],
    ["queued", "Queued"],
  ];
  return list<Subject>(page, {
    title: "Evaluations",
    detail: "Each compares a candidate build with production.",
    fields: [
      SUITE,
      INSTANCE,
      { name: "commit", label: "Commit" },
      { name: "status", label: "Verdict", options },
    ],
    columns: subjectColumns("evaluations"),
    advice: html`Start one with <code>evals gate --server ADDRESS --candidate URL</code>.`,
    async load(pageToken) {
      const request = { suite, instance, commit, verdict, state: STATES[status ?? ""], pageToken };
      const { evaluations, nextPageToken } = await page.client.gate.listEvaluations(request);
      return [evaluations, nextPageToken];
    },
  });
}

export function runsPage(page: Page): Promise<void> {
  const request = {
    suite: given(page.query, "suite"),
    instance: given(page.query, "instance"),
    role: Role.ADHOC,
  };
  return list<Subject>(page, {
    title: "Runs",
    detail: "Each asks one app a suite's questions, outside a gate.",
    fields: [SUITE, INSTANCE],
    columns: subjectColumns("runs"),
    advice: html`Start one with <code>evals run --server ADDRESS</code>.`,
    async load(pageToken) {
      const { runs, nextPageToken } = await page.client.runs.listRuns({ ...request, pageToken });
      return [runs, nextPageToken];
    },
  });
}

export function overridesPage(page: Page): Promise<void> {
  const overridden = ({ evaluationId, verdict }: Override) => {
    const shown = badge(verdictStanding(verdict));
    return evaluationId ? html`<a href=${link(`evaluations/${evaluationId}`)}>${shown}</a>` : shown;
  };
  return list<Override>(page, {
    title: "Overrides",
    detail: "The audit log of builds that were allowed against the gate.",
    fields: [INSTANCE],
    columns: [
      { name: "Result", cell: overridden, style: "tight" },
      {
        name: "Build",
        cell: ({ deployment }) => html`<b>${buildName(deployment)}</b><small>${deployment?.instance}</small>`,
      },
      { name: "Who", cell: ({ actor, token }) => html`${actor}<small>token ${token}</small>` },
      { name: "Reason", cell: ({ reason }) => paragraph(reason), style: "wide" },
      { name: "When", cell: ({ createdAt }) => when(createdAt), style: "tight" },
    ],
    advice: "No one has overridden the gate.",
    async load(pageToken) {
      const request = { instance: given(page.query, "instance"), pageToken };
      const { overrides, nextPageToken } = await page.client.gate.listOverrides(request);
      return [overrides, nextPageToken];
    },
  });
}
