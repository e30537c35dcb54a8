import { create } from "@bufbuild/protobuf";
import { html, nothing, render } from "lit-html";
import { guard } from "lit-html/directives/guard.js";
import { keyed } from "lit-html/directives/keyed.js";
import { live } from "lit-html/directives/live.js";
import { Loss, type QuestionChange } from "../gen/evals_api/v1/results_pb.js";
import { ScoreState } from "../gen/evals_api/v1/rows_pb.js";
import { type RowComparison, RowComparisonSchema } from "../gen/evals_api/v1/runs_pb.js";
import type { QuestionWording } from "../gen/evals_api/v1/wording_pb.js";
import { messageOf, whole } from "../parts/format.js";
import { type IconName, icon } from "../parts/icons.js";
import { direction } from "../parts/text.js";
import { notice } from "../parts/verdict.js";
import { capital } from "../parts/wording.js";
import { Picker } from "./picker.js";
import { keepPlace, place } from "./place.js";
import { type Correct, questionDetail, tagsOf } from "./question.js";

type Test = (row: RowComparison) => boolean;

/** What only a page of the server has. */
export interface Correcting {
  correct?: Correct;
  /** What came of the correction that led to this drawing. */
  news?: string;
}

const MOST_TAGS = 200;
const LOOKS: Record<string, [style: string, IconName]> = {
  lost: ["worse", "down"],
  gained: ["better", "up"],
  same: ["", "same"],
};

const hasError: Test = ({ candidate, baseline }) =>
  [candidate, baseline].some(
    (side) =>
      side && (side.error || Object.values(side.scores).some(({ state }) => state === ScoreState.ERRORED)),
  );

/** A lost question in short, as the result itself holds it. */
export function preview(change: QuestionChange, words?: QuestionWording): RowComparison {
  const { rowId, input, expected, candidateAnswer, baselineAnswer } = change;
  return create(RowComparisonSchema, {
    wording: { standing: words?.standing, score: words?.score },
    candidate: { rowId, input, expected, answer: candidateAnswer },
    baseline: { answer: baselineAnswer },
  });
}

/** A run on its own lists a question once for each round. */
function keyOf({ candidate, baseline }: RowComparison): string {
  const { rowId = "", round = 1 } = candidate ?? {};
  return baseline || round === 1 ? rowId : `${rowId} round ${round}`;
}

const searchable = new WeakMap<RowComparison, string>();

function textOf(row: RowComparison): string {
  const { candidate, baseline } = row;
  if (!searchable.has(row) && candidate) {
    const { rowId, input, answer, expected } = candidate;
    searchable.set(
      row,
      plain([rowId, input, answer, baseline?.answer, ...expected, ...tagsOf(candidate)].join("\n")),
    );
  }
  return searchable.get(row) ?? "";
}

function plain(text: string): string {
  return text.normalize("NFKC").toLowerCase();
}

function summary({ candidate, change, wording }: RowComparison) {
  const standing = wording?.standing ?? "";
  const [style, shape] = LOOKS[standing] ?? ["", "none"];
  const input = candidate?.input.slice(0, 200);
  return html`<p class="clipped" dir=${direction(input)}>${input}</p>
    <small class="clipped">
      ${standing ? html`<span class="trend ${style}">${icon(shape)}${capital(standing)}${change?.loss ? `, ${Loss[change.loss]?.toLowerCase()}` : ""}</span>` : nothing}${
        (wording ?? candidate?.wording)?.score
      }
    </small>`;
}

/** Every question of a result, beside the picked one's answers. It can be used while rows still arrive. */
export class Questions {
  readonly element = document.createElement("div");
  private readonly picker = new Picker("Questions", keyOf, summary, () => this.moved());
  private readonly groups: { name: string; test: Test; rows: RowComparison[] }[];
  private readonly tags = new Set<string>();
  private group: number;
  private search = place("search");
  /** The question that the address names, until its row arrives or the reader picks another. */
  private awaited = place("question");
  private loading = true;
  private problem = "";

  constructor(
    compared: boolean,
    private readonly correcting: Correcting = {},
  ) {
    const stands =
      (standing: string): Test =>
      (row) =>
        row.wording?.standing === standing;
    const tests: Record<string, Test> = compared
      ? { Lost: stands("lost"), Gained: stands("gained") }
      : { "Fell short": (row) => Boolean(row.candidate?.wording?.fellShort) };
    const all = Object.entries<Test>({ All: () => true, ...tests, Errors: hasError });
    this.groups = all.map(([name, test]) => ({ name, test, rows: [] }));
    this.group = Math.max(
      0,
      all.findIndex(([name]) => name === place("show")),
    );
  }

  /** `previews` are the start of the list, and show until rows arrive. */
  async load(batches: AsyncIterable<RowComparison[]>, previews: RowComparison[]): Promise<void> {
    if (!this.group && !this.search && !this.awaited) this.picker.setItems(previews);
    this.draw();
    this.element.querySelector<HTMLElement>(".outcome")?.focus();
    try {
      for await (const batch of batches) {
        for (const { rows, test } of this.groups) rows.push(...batch.filter(test));
        for (const tag of batch.flatMap(({ candidate }) => tagsOf(candidate))) {
          if (this.tags.size < MOST_TAGS) this.tags.add(tag);
        }
        this.filter();
        if (this.awaited && this.picker.pickKey(this.awaited)) this.element.scrollIntoView();
      }
    } catch (error) {
      this.problem = `Not every question could be loaded. ${messageOf(error)}`;
    }
    this.loading = false;
    this.draw();
  }

  /** Every word must be found, in any order. */
  private filter(fallback?: number): void {
    const words = plain(this.search).match(/\S+/g) ?? [];
    const rows = this.groups[this.group]?.rows ?? [];
    this.picker.setItems(
      rows.filter((row) => words.every((word) => textOf(row).includes(word))),
      fallback,
    );
    this.draw();
  }

  private moved(): void {
    const { picked } = this.picker;
    this.awaited = "";
    const show = this.group ? this.groups[this.group]?.name : "";
    keepPlace({ show, search: this.search, question: picked && keyOf(picked) });
    this.draw();
  }

  private draw(): void {
    const { picked } = this.picker;
    const choose = (group: number) => {
      this.group = group;
      this.filter(0);
      this.moved();
    };
    const search = (event: Event) => {
      this.search = (event.target as HTMLInputElement).value;
      choose(this.group);
    };
    const { news, correct } = this.correcting;
    // A correction reorders the questions, so the address must name this one first.
    const correctHere: Correct = (side, metric) => {
      this.moved();
      correct?.(side, metric);
    };
    const tabs = this.groups.map(
      (
        { name, rows },
        at,
      ) => html`<button type="button" aria-pressed=${at === this.group} @click=${() => choose(at)}>
        ${name} <span>${rows.length || !this.loading ? whole(rows.length) : "…"}</span>
      </button>`,
    );
    render(
      html`<section class="card flush" aria-labelledby="questions" aria-busy=${this.loading}>
        <div class="toolbar">
          <h2 id="questions">Questions</h2>
          <div class="tabs" role="group" aria-label="Show">${tabs}</div>
          ${this.loading ? html`<small>Loading…</small>` : nothing}
          <input type="search" aria-label="Search questions, answers and tags" placeholder="Search"
            list=${this.tags.size ? "tags" : nothing} .value=${live(this.search)} @input=${search} />
          <datalist id="tags">${guard([this.tags.size], () => [...this.tags].map((tag) => html`<option value=${tag}></option>`))}</datalist>
        </div>
        ${news ? html`<div class="outcome" tabindex="-1">${notice("none", news)}</div>` : nothing}
        ${this.problem ? notice("error", this.problem, "alert") : nothing}
        <div class="split" ?hidden=${!picked}>
          ${this.picker.element}
          ${keyed(
            picked,
            html`<div class="detail stack" role="group" aria-label="The picked question" tabindex="0">
              ${guard([picked], () => picked && questionDetail(picked, correct && correctHere))}
            </div>`,
          )}
        </div>
        ${picked || this.loading ? nothing : html`<p class="empty muted">No question matches.</p>`}
      </section>`,
      this.element,
    );
  }
}
