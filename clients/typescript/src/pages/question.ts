import { html, nothing } from "lit-html";
import { type RowResult, type Score, ScoreState } from "../gen/evals_api/v1/rows_pb.js";
import type { RowComparison } from "../gen/evals_api/v1/runs_pb.js";
import { callText, turns } from "../parts/conversation.js";
import { count, figure, NOT_MEASURED } from "../parts/format.js";
import { direction, folded, markDifferences, paragraph, quoted } from "../parts/text.js";
import { capital, dotted, facts } from "../parts/wording.js";

export interface Side {
  name: string;
  result: RowResult;
  marked?: unknown;
  other?: RowResult;
}

/** Opens the form that corrects one score. A file, and a token without the scope, have none. */
export type Correct = (side: Side, metric: string) => void;

// These are measured, or follow from other scores.
const NOT_JUDGED = [
  "latency_ms",
  "first_token_ms",
  "tokens",
  "cost_usd",
  "simulated_turns",
  "profile",
  "pass_rate",
];

export function tagsOf(result?: RowResult): string[] {
  return Object.entries(result?.tags ?? {}).map(([name, value]) => `${name}=${value}`);
}

export function questionDetail({ candidate, baseline, wording }: RowComparison, correct?: Correct) {
  if (!candidate) return nothing;
  const earlier = candidate.messages.slice(0, -1);
  const expected = candidate.expected.length
    ? [{ label: "Expected", text: candidate.expected.join(" | ") }]
    : [];
  const sides = sidesOf(candidate, baseline);
  return html`<div>
      <h3 class="text" dir=${direction(candidate.input)}>${folded(candidate.input)}</h3>
      <small>${dotted(candidate.rowId, wording?.score, ...tagsOf(candidate))}</small>
    </div>
    ${
      earlier.length
        ? html`<details>
            <summary>${count(earlier.length, "earlier message")}</summary>
            <div class="stack">${earlier.map(({ role, content }) => quoted(role, content))}</div>
          </details>`
        : nothing
    }
    ${facts([...expected, ...(wording?.details ?? [])])}
    <div class="sides">${sides.map(answer)}</div>
    ${scores(sides, correct)}
    ${conversations(sides)}
    ${section(sides, "Tool calls", ({ toolCalls }) => toolCalls.map(callText))}
    ${section(sides, "Passages", ({ contexts }) => contexts)}`;
}

function sidesOf(candidate: RowResult, main?: RowResult): Side[] {
  if (!main) return [{ name: "Answer", result: candidate }];
  const [old, now] = main.answer && candidate.answer ? markDifferences(main.answer, candidate.answer) : [];
  return [
    { name: "Main", result: main, marked: old, other: candidate },
    { name: "Candidate", result: candidate, marked: now, other: main },
  ];
}

function answer({ name, result, marked }: Side) {
  const label = result.round > 1 ? `${name}, round ${result.round}` : name;
  const standIn = capital(result.wording?.standIn ?? "");
  const why = result.error === result.wording?.standIn ? "" : result.error;
  const instead = result.error
    ? html`<b class="worse">${standIn}.</b> ${folded(why)}`
    : html`<i class="muted">${standIn}</i>`;
  return html`<div class="stack answer">
    ${quoted(label, result.answer, standIn ? instead : marked)}${facts(result.wording?.details)}
  </div>`;
}

function scores(sides: Side[], correct?: Correct) {
  const names = [...new Set(sides.flatMap(({ result }) => Object.keys(result.scores)))].sort();
  if (!names.length) return nothing;
  return html`<table class="scores">
    <thead>
      <tr>
        <th scope="col">Metric</th>
        ${sides.map(({ name, other }) => html`<th scope="col">${other ? name : "Score"}</th>`)}
      </tr>
    </thead>
    <tbody>
      ${names.map(
        (name) => html`<tr>
          <th scope="row">${name}</th>
          ${sides.map((side) => {
            const score = side.result.scores[name];
            return html`<td><b>${scoreText(score)}</b> ${correct ? correctButton(side, name, correct) : nothing}
              ${score?.reason ? html`<div class="muted">${paragraph(score.reason)}</div>` : nothing}</td>`;
          })}
        </tr>`,
      )}
    </tbody>
  </table>`;
}

function correctButton(side: Side, metric: string, correct: Correct) {
  const { scores, error, interrupted, shortened } = side.result;
  if (!scores[metric] || error || interrupted || shortened || NOT_JUDGED.includes(metric)) return nothing;
  const label = `Correct ${metric}${side.other ? ` of ${sideName(side)}` : ""}`;
  return html`<button type="button" class="correct" aria-label=${label} @click=${() => correct(side, metric)}>Correct…</button>`;
}

function sideName({ name }: Side): string {
  return name === "Main" ? "main" : "the candidate";
}

export function scoreText(score?: Score): string {
  if (!score) return NOT_MEASURED;
  return score.value === undefined ? ScoreState[score.state].toLowerCase() : figure(score.value);
}

/** Each side's turns, for a row that was played as a conversation. */
function conversations(sides: Side[]) {
  if (!sides.some(({ result }) => result.transcript.length)) return nothing;
  return columns(sides, "Conversation", ({ result, other }) => turns(result.transcript, other?.transcript));
}

function section(sides: Side[], title: string, textsOf: (result: RowResult) => string[]) {
  if (!sides.some(({ result }) => textsOf(result).length)) return nothing;
  return columns(sides, title, ({ name, result, other }) => {
    const theirs = other && textsOf(other);
    return textsOf(result).map((text, at) =>
      quoted(`${at + 1}${theirs && !theirs.includes(text) ? ` · only ${name.toLowerCase()}` : ""}`, text),
    );
  });
}

function columns(sides: Side[], title: string, itemsOf: (side: Side) => unknown[]) {
  const column = (side: Side) => {
    const items = itemsOf(side);
    return html`<div class="stack passages">
      <p class="label">${side.other ? `${title} of ${sideName(side)}` : title}</p>
      ${items.length ? items : html`<p class="muted">None</p>`}
    </div>`;
  };
  return html`<div class="sides">${sides.map(column)}</div>`;
}
