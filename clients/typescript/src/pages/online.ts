import { type Timestamp, timestampDate, timestampMs } from "@bufbuild/protobuf/wkt";
import { html, nothing, svg } from "lit-html";
import { Code, hasCode } from "../client/errors.js";
import type {
  GetOnlineScoresResponse,
  OnlinePoint,
  OnlineSeries,
  ScoredTrace,
} from "../gen/evals_api/v1/review_pb.js";
import { figure, when, whole } from "../parts/format.js";
import { type Column, table } from "../parts/table.js";
import { paragraph } from "../parts/text.js";
import { dotted } from "../parts/wording.js";
import { LABEL_Y, scale } from "./chart.js";
import { APP, type Filter, filters, given } from "./filters.js";
import { list } from "./lists.js";
import { empty, heading, type Page } from "./page.js";
import { scoreText } from "./question.js";

const TITLE = "Online";
const DETAIL = "Scores of the answers that production gave.";
const RANGE: Filter = {
  name: "hours",
  label: "Last",
  options: [
    ["", "24 hours"],
    ["1", "1 hour"],
    ["168", "7 days"],
    ["720", "30 days"],
  ],
};
const TRACES: Filter = {
  name: "traces",
  label: "Traces",
  options: [
    ["", "Flagged"],
    ["all", "All"],
  ],
};

const POINT_COLUMNS: Column<OnlinePoint>[] = [
  { name: "From", cell: ({ startAt }) => when(startAt) },
  { name: "Mean", cell: ({ mean }) => figure(mean), style: "number" },
  { name: "Scored", cell: ({ scored }) => whole(scored), style: "number" },
  { name: "Outside", cell: ({ outsideLimits }) => whole(outsideLimits), style: "number" },
  { name: "Errored", cell: ({ errored }) => whole(errored), style: "number" },
];

const TRACE_COLUMNS: Column<ScoredTrace>[] = [
  {
    name: "Started",
    cell: ({ startedAt, instance, traceId }) =>
      html`<p>${when(startedAt)}<small>${instance}</small><small>${traceId}</small></p>`,
  },
  { name: "Question", cell: ({ result }) => paragraph(result?.input ?? "") },
  {
    name: "Answer",
    cell: ({ result }) =>
      result?.error
        ? html`<div class="worse">${paragraph(result.error)}</div>`
        : paragraph(result?.answer ?? ""),
  },
  { name: "Scores", cell: scoresOf },
];

export async function onlinePage(page: Page): Promise<void> {
  const { client, query } = page;
  const [instance, hours] = [given(query, "instance"), Number(given(query, "hours")) || 0];
  const scores = await client.review.getOnlineScores({ suite: given(query, "suite"), instance, hours });
  const { suite, suites, series } = scores;
  if (!suites.length) {
    const advice = html`Add <code>online: {source: otlp}</code> to a suite, and send your app's traces here.`;
    return page.show(TITLE, html`${heading(TITLE, DETAIL)}${empty("No suite scores traces", advice)}`);
  }
  const fields = [
    { name: "suite", label: "Suite", options: suites.map((name): [string, string] => [name, name]) },
    APP,
    RANGE,
  ];
  const charts = series.length
    ? html`<div class="pair">${series.map((one) => seriesCard(one, scores))}</div>`
    : empty("No trace was scored in this time", "Pick a longer time, or another app.");
  const flagged = given(query, "traces") !== "all";
  try {
    await list(page, {
      title: TITLE,
      detail: DETAIL,
      fields: [...fields, TRACES],
      above: html`${charts}<h2>${flagged ? "Flagged traces" : "Traces"} of the last 7 days</h2>`,
      columns: TRACE_COLUMNS,
      none: html`<p class="muted">There are none.</p>`,
      async load(pageToken) {
        const { traces, nextPageToken } = await client.review.listScoredTraces({
          suite,
          instance,
          flagged,
          pageToken,
        });
        return [traces, nextPageToken];
      },
    });
  } catch (error) {
    if (!hasCode(error, Code.PERMISSION_DENIED)) throw error;
    page.show(
      TITLE,
      html`${heading(TITLE, DETAIL)}${filters(page, fields)}${charts}
      <p class="muted">The traces hold users' words, so they need a token with the scope <code>review</code>.</p>`,
    );
  }
}

function seriesCard(series: OnlineSeries, times: GetOnlineScoresResponse) {
  const { metric, overall, lowerIsBetter, points } = series;
  const about = dotted(
    `Mean ${figure(overall?.mean)}`,
    `${whole(overall?.scored ?? 0)} scored`,
    `${whole(overall?.outsideLimits ?? 0)} outside its limits`,
    `${whole(overall?.errored ?? 0)} errored`,
    lowerIsBetter && "lower is better",
  );
  return html`<section class="card stack">
    <div><h2>${metric}</h2><p class="muted">${about}</p></div>
    ${overall?.mean === undefined ? nothing : timeChart(series, times)}
    <details class="section"><summary>The figures</summary>${table(POINT_COLUMNS, points)}</details>
  </section>`;
}

/** A period without a mean is a gap in the line, and never a zero. */
function timeChart(series: OnlineSeries, { startAt, endAt, stepSeconds }: GetOnlineScoresResponse) {
  const ms = (moment?: Timestamp) => (moment ? timestampMs(moment) : 0);
  const step = stepSeconds * 1000;
  const points = series.points.flatMap(({ startAt, mean }) =>
    mean === undefined ? [] : [{ at: ms(startAt), mean }],
  );
  const { y, grid } = scale(
    points.map(({ mean }) => mean),
    series,
  );
  const x = (at: number) => `${((at + step / 2 - ms(startAt)) / (ms(endAt) - ms(startAt))) * 100}%`;
  const short = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" } as const;
  const label = (moment?: Timestamp) => moment && timestampDate(moment).toLocaleString([], short);
  return html`<svg class="chart" role="img" aria-label="The mean of ${series.metric} over time">
    ${grid}
    ${points.map(({ at, mean }, place) => {
      const before = points[place - 1];
      const line =
        before?.at === at - step
          ? svg`<line class="trace-candidate" x1=${x(before.at)} x2=${x(at)} y1=${y(before.mean)} y2=${y(mean)}/>`
          : nothing;
      return svg`${line}<circle class="candidate" cx=${x(at)} cy=${y(mean)} r="3"/>`;
    })}
    <text y=${LABEL_Y}>${label(startAt)}</text>
    <text x="100%" y=${LABEL_Y} text-anchor="end">${label(endAt)}</text>
  </svg>`;
}

function scoresOf({ result, outsideLimits }: ScoredTrace) {
  return Object.entries(result?.scores ?? {})
    .sort(([one], [other]) => one.localeCompare(other))
    .map(
      ([name, score]) => html`<p>
        ${name} <b>${scoreText(score)}</b>
        ${outsideLimits.includes(name) ? html`<b class="worse">outside its limits</b>` : nothing}
        ${score.reason ? html`<small>${score.reason}</small>` : nothing}
      </p>`,
    );
}
