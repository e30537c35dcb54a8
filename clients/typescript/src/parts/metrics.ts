import { html, nothing } from "lit-html";
import type { MetricComparison } from "../gen/evals_api/v1/results_pb.js";
import type { MetricWording } from "../gen/evals_api/v1/wording_pb.js";
import { NOT_MEASURED, whole } from "./format.js";
import { legend, plot } from "./plot.js";
import { mainRun, type Subject } from "./subject.js";
import { badge, verdictStanding } from "./verdict.js";
import { wordsOf } from "./wording.js";

export type WordedMetric = MetricComparison & { words?: MetricWording };

export function metricsOf(subject: Subject): WordedMetric[] {
  return (subject.comparison?.metrics ?? []).map((row, at) => ({
    ...row,
    words: wordsOf(subject).metrics[at],
  }));
}

/** Metrics with a threshold, and the others folded away if there are any with one. */
export function metrics(subject: Subject) {
  const [rows, compared] = [metricsOf(subject), Boolean(mainRun(subject))];
  if (!rows.length) return nothing;
  const gated = rows.filter((row) => row.verdict);
  const others = rows.filter((row) => !row.verdict);
  return html`<div class="metrics">
    ${table(gated.length ? gated : others, compared)} ${legend(compared)}
    ${
      gated.length && others.length
        ? html`<details>
            <summary>${whole(others.length)} more without a threshold</summary>
            ${table(others, compared)}
          </details>`
        : nothing
    }
  </div>`;
}

function table(rows: WordedMetric[], compared: boolean) {
  return html`<table>
    <thead>
      <tr>
        <th scope="col" class="name">Metric</th>
        ${compared ? html`<th scope="col" class="number">Main</th>` : nothing}
        <th scope="col" class="number">${compared ? "Candidate" : "Value"}</th>
        ${compared ? html`<th scope="col" class="number change">Change</th>` : nothing}
        ${
          rows.some((row) => row.verdict)
            ? html`<th scope="col" class="drawing">Thresholds</th><th scope="col" class="outcome">Verdict</th>`
            : html`<td class="drawing"></td><td class="outcome"></td>`
        }
      </tr>
    </thead>
    <tbody>${rows.map((row) => line(row, compared))}</tbody>
  </table>`;
}

function line(row: WordedMetric, compared: boolean) {
  return html`<tr>
    <th scope="row" class="name">${row.metric}</th>
    ${compared ? html`<td class="number" data-label="Main">${row.words?.baseline}</td>` : nothing}
    <td class="number" data-label=${compared ? "Candidate" : "Value"}><b>${row.words?.candidate}</b></td>
    ${compared ? html`<td class="number change" data-label="Change">${change(row.words)}</td>` : nothing}
    <td class="drawing">${plot(row)}</td>
    <td class="outcome">
      ${row.verdict ? badge(verdictStanding(row.verdict)) : nothing}
      ${row.close ? html`<small>close call</small>` : nothing}
    </td>
  </tr>`;
}

function change(words?: MetricWording) {
  if (!words?.change) return NOT_MEASURED;
  const { change, trend, interval } = words;
  if (trend === "same") return html`<span class="muted">${trend}</span>`;
  return html`<span class=${trend}>${change} ${trend}</span> ${interval ? html`<small>${interval}</small>` : nothing}`;
}
