import { html, nothing } from "lit-html";
import type { Override } from "../gen/evals_api/v1/gate_pb.js";
import { Role, State } from "../gen/evals_api/v1/results_pb.js";
import { buildName, messageOf, when } from "../parts/format.js";
import { hasEnded, mainRun, type Subject, testedRun } from "../parts/subject.js";
import { type Column, table } from "../parts/table.js";
import { paragraph } from "../parts/text.js";
import { badge, notice, standing, VERDICTS, verdictStanding } from "../parts/verdict.js";
import { capital, dotted, wordsOf } from "../parts/wording.js";
import { APP, COMMIT, type Filter, filters, given, noMatches, SUITE } from "./filters.js";
import { empty, heading, link, type Page } from "./page.js";
import { keepPlace, place } from "./place.js";

interface List<Item> {
  title: string;
  detail: string;
  fields: Filter[];
  columns: Column<Item>[];
  /** What stands between the filters and the list. */
  above?: unknown;
  /** What to show when it is empty, and no filter is to blame. */
  none: unknown;
  load(pageToken: string): Promise<[Item[], string]>;
  /** For items that change: which still may, and how to read one again. */
  live?: { changing(item: Item): boolean; reread(item: Item): Promise<Item | undefined> };
}

const STATES: Record<string, State> = { running: State.RUNNING, queued: State.QUEUED };
const REREAD_EVERY_MS = 3000;
const MOST_REREAD = 10;
const MOST_RESTORED_PAGES = 20;

export async function list<Item>(
  page: Page,
  { title, detail, fields, above, columns, none, load, live }: List<Item>,
) {
  let [items, next] = await load("");
  let [loaded, loading, problem] = [1, false, ""];
  const instead = items.length || ((await noMatches(page, fields)) ?? none);
  const draw = () =>
    page.show(
      title,
      html`${heading(title, detail)} ${filters(page, fields)} ${above}
      ${items.length ? html`<div class="card flush">${table(columns, items)}</div>` : instead}
      ${problem ? notice("error", problem, "alert") : nothing}
      ${next ? html`<button type="button" class="more" aria-busy=${loading} @click=${more}>${loading ? "Loading…" : "Show more"}</button>` : nothing}`,
    );
  const more = async () => {
    if (loading) return;
    [loading, problem] = [true, ""];
    draw();
    try {
      const [found, token] = await load(next);
      [items, next] = [[...items, ...found], token];
      keepPlace({ pages: String(++loaded) });
    } catch (error) {
      problem = `No more could be loaded. ${messageOf(error)}`;
    }
    loading = false;
    draw();
  };
  draw();
  const wanted = Math.min(Number(place("pages")), MOST_RESTORED_PAGES);
  while (next && !problem && !loading && loaded < wanted) await more();

  while (live) {
    await new Promise((wake) => setTimeout(wake, REREAD_EVERY_MS));
    // Jobs end in about the order in which they began, so the oldest are the ones to ask about.
    const changing = document.hidden ? [] : items.filter(live.changing).slice(-MOST_REREAD);
    for (const item of changing) {
      // After a failure the row stays as it was, and the next turn asks again.
      const fresh = await live.reread(item).catch(() => undefined);
      if (fresh) items = items.with(items.indexOf(item), fresh);
    }
    if (changing.length) draw();
  }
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
    fields: [SUITE, APP, COMMIT, { name: "status", label: "Verdict", options }],
    columns: subjectColumns("evaluations"),
    none: empty(
      "No evaluations yet",
      html`Start one with <code>evals gate --server ADDRESS --candidate URL</code>.`,
    ),
    async load(pageToken) {
      const request = { suite, instance, commit, verdict, state: STATES[status ?? ""], pageToken };
      const { evaluations, nextPageToken } = await page.client.gate.listEvaluations(request);
      return [evaluations, nextPageToken];
    },
    live: {
      changing: (subject) => !hasEnded(subject),
      reread: async ({ id }) => (await page.client.gate.getEvaluation({ id })).evaluation,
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
    fields: [SUITE, APP],
    columns: subjectColumns("runs"),
    none: empty("No runs yet", html`Start one with <code>evals run --server ADDRESS</code>.`),
    async load(pageToken) {
      const { runs, nextPageToken } = await page.client.runs.listRuns({ ...request, pageToken });
      return [runs, nextPageToken];
    },
    live: {
      changing: (subject) => !hasEnded(subject),
      reread: async ({ id }) => (await page.client.runs.getRun({ id })).run,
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
    fields: [APP],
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
    none: empty("No overrides yet", "No one has overridden the gate."),
    async load(pageToken) {
      const request = { instance: given(page.query, "instance"), pageToken };
      const { overrides, nextPageToken } = await page.client.gate.listOverrides(request);
      return [overrides, nextPageToken];
    },
  });
}
