import { html } from "lit-html";
import { type Client, pages } from "../client/client.js";
import { type Evaluation, State } from "../gen/evals_api/v1/results_pb.js";
import { buildName, NOT_MEASURED, when } from "../parts/format.js";
import { metricsOf } from "../parts/metrics.js";
import { type Column, table } from "../parts/table.js";
import { badge, standing } from "../parts/verdict.js";
import { chart, type Point, standingOf } from "./chart.js";
import { APP, filters, given, noMatches, SUITE } from "./filters.js";
import { empty, heading, link, type Page } from "./page.js";

/** Stands in the App filter for gates that named no instance. */
export const NO_APP = "(none)";

const PAGE_SIZE = 300;
const MOST_PAGES = 5;
const SHOWN = 60;

const COLUMNS: Column<Point>[] = [
  { name: "This metric", cell: (point) => badge(standingOf(point)), style: "tight" },
  {
    name: "Build",
    cell: ({ evaluation }) =>
      html`<a href=${link(`evaluations/${evaluation.id}`)}>${buildName(evaluation.candidate?.deployment)}</a>`,
  },
  { name: "Main", cell: ({ row }) => row.words?.baseline, style: "number" },
  { name: "Candidate", cell: ({ row }) => html`<b>${row.words?.candidate}</b>`, style: "number" },
  { name: "Change", cell: ({ row }) => row.words?.change || NOT_MEASURED, style: "number" },
  { name: "Whole gate", cell: ({ evaluation }) => standing(evaluation).word, style: "number" },
  { name: "Started", cell: ({ evaluation }) => when(evaluation.createdAt), style: "number" },
];

export async function historyPage(page: Page): Promise<void> {
  const { client, query, show } = page;
  const request = { suite: given(query, "suite"), instance: given(query, "instance") };
  const gates = await gatesOfOneApp(client, request.suite, request.instance);
  const [newest] = gates;
  const { suite, instance } = newest ? { suite: newest.suite, instance: appOf(newest) } : request;
  const builds = latestOfEachBuild(gates);
  const names = [
    ...new Set(builds.flatMap(({ comparison }) => comparison?.metrics.map((row) => row.metric) ?? [])),
  ];
  const metric = names.find((name) => name === query.get("metric")) ?? names[0] ?? "";
  const points = builds.flatMap((evaluation) => {
    const row = metricsOf(evaluation).find((one) => one.metric === metric);
    return row?.candidate === undefined ? [] : [{ evaluation, row }];
  });

  show(
    "History",
    html`${heading("History", "A metric over an app's builds, from the latest evaluation of each.")}
    ${filters({ client, query: new URLSearchParams({ suite, instance, metric }) }, [
      SUITE,
      APP,
      { name: "metric", label: "Metric", options: names.map((name) => [name, name]) },
    ])}
    ${
      points.length
        ? html`<section class="card stack"><h2>${metric}</h2>${chart(points.toReversed(), metric)}</section>
            <div class="card flush">${table(COLUMNS, points)}</div>`
        : ((await noMatches(page, [SUITE, APP])) ??
          empty("Nothing to draw", "No finished evaluation has a figure yet."))
    }`,
  );
}

function appOf(evaluation: Evaluation): string {
  return evaluation.candidate?.deployment?.instance || NO_APP;
}

function isMeasured(evaluation: Evaluation): boolean {
  return Boolean(evaluation.comparison?.metrics.length);
}

/** One line through several apps would mean nothing, so the newest result picks what the filters leave open. */
async function gatesOfOneApp({ gate }: Client, suite: string, app: string): Promise<Evaluation[]> {
  const request = { suite, instance: app === NO_APP ? "" : app, state: State.FINISHED, pageSize: PAGE_SIZE };
  const found: Evaluation[] = [];
  let gates: Evaluation[] = [];
  let read = 0;
  for await (const { evaluations } of pages((pageToken) => gate.listEvaluations({ ...request, pageToken }))) {
    found.push(...evaluations.filter((one) => !app || appOf(one) === app));
    const newest = found.find(isMeasured);
    gates = found.filter((one) => one.suite === newest?.suite && appOf(one) === appOf(newest));
    if (gates.length >= PAGE_SIZE || ++read === MOST_PAGES) break;
  }
  return gates;
}

/** The newest build first. A build keeps the place of its first gate, and shows the figures of its last. */
function latestOfEachBuild(newestFirst: Evaluation[]): Evaluation[] {
  const latest = new Map<string, Evaluation>();
  for (const evaluation of newestFirst.toReversed()) {
    const deployment = evaluation.candidate?.deployment;
    const build = deployment?.commit || deployment?.id ? buildName(deployment) : evaluation.id;
    if (isMeasured(evaluation) || !latest.has(build)) latest.set(build, evaluation);
  }
  return [...latest.values()].filter(isMeasured).reverse().slice(0, SHOWN);
}
