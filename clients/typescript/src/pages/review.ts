import { html, nothing } from "lit-html";
import { keyed } from "lit-html/directives/keyed.js";
import { pages } from "../client/client.js";
import { Code, hasCode } from "../client/errors.js";
import { type ReviewItem, ReviewState } from "../gen/evals_api/v1/review_pb.js";
import { count, messageOf, when, whole } from "../parts/format.js";
import { quoted } from "../parts/text.js";
import { notice } from "../parts/verdict.js";
import { filters, given } from "./filters.js";
import { empty, heading, type Page } from "./page.js";
import { Picker } from "./picker.js";

const STATES: Record<string, ReviewState> = {
  accepted: ReviewState.ACCEPTED,
  dismissed: ReviewState.DISMISSED,
};
const FIELDS = [
  { name: "suite", label: "Suite" },
  { name: "instance", label: "App" },
  {
    name: "state",
    label: "State",
    options: [
      ["", "Open"],
      ["accepted", "Accepted"],
      ["dismissed", "Dismissed"],
    ] as [string, string][],
  },
];

export function reviewPage(page: Page): Promise<void> {
  return new Queue(page).load();
}

class Queue {
  private items: ReviewItem[] = [];
  private readonly drafts = new Map<ReviewItem, { expected?: string; input?: string }>();
  private readonly picker = new Picker(
    "Review queue",
    (item: ReviewItem) => item.traceId,
    summary,
    () => this.confirm(undefined),
  );
  private dismissing?: ReviewItem;
  private busy = false;
  private news: unknown = nothing;

  constructor(private readonly page: Page) {
    document.addEventListener("keydown", (event) => this.onKey(event));
  }

  async load(): Promise<void> {
    const { client, query } = this.page;
    const [suite, instance, state] = FIELDS.map(({ name }) => given(query, name));
    const request = { suite, instance, state: STATES[state ?? ""], pageSize: 200 };
    for await (const { items } of pages((pageToken) => client.review.listItems({ ...request, pageToken }))) {
      this.setItems([...this.items, ...items]);
    }
  }

  private setItems(items: ReviewItem[]): void {
    this.items = items;
    this.picker.setItems(items);
    this.draw();
  }

  private onKey(event: KeyboardEvent): void {
    const [item, target] = [this.picker.picked, event.target as HTMLElement];
    if (!item) return;
    if (event.key === "Escape") {
      this.confirm(undefined);
      this.picker.element.focus();
    } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
      target.closest("form")?.requestSubmit();
    } else if (
      !target.matches("input, select, textarea") &&
      !(event.ctrlKey || event.metaKey || event.altKey)
    ) {
      if (event.key === "j" || event.key === "k") this.picker.step(event);
      if (item.state !== ReviewState.OPEN || !["a", "d"].includes(event.key)) return;
      event.preventDefault();
      this.confirm(event.key === "d" ? item : undefined);
      if (event.key === "a") document.getElementById("expected")?.focus();
    }
  }

  /** Dismissing cannot be undone, so it takes two steps. */
  private confirm(item?: ReviewItem): void {
    this.dismissing = item;
    this.draw();
    if (item) document.getElementById("dismiss")?.focus();
  }

  private async decide(item: ReviewItem, send: () => Promise<string>): Promise<void> {
    if (this.busy) return;
    this.busy = true;
    try {
      this.news = notice("pass", await send());
      this.setItems(this.items.filter((other) => other !== item));
      this.picker.element.focus();
    } catch (error) {
      this.news = notice("fail", messageOf(error), "alert");
      this.draw();
    }
    this.busy = false;
  }

  private accept(item: ReviewItem): Promise<void> {
    return this.decide(item, async () => {
      const draft = this.drafts.get(item);
      const expected = draft?.expected?.trim() ?? "";
      const request = { traceId: item.traceId, expected, input: draft?.input };
      const { item: kept } = await this.page.client.review.acceptItem(request).catch((error) => {
        // The app takes no conversation, so the way on is to reword the question.
        if (item.messages.length && hasCode(error, Code.FAILED_PRECONDITION)) {
          document.getElementById("input")?.focus();
        }
        throw error;
      });
      const other = kept?.expected === expected ? "" : ` The answer on record is “${kept?.expected}”.`;
      return `Accepted. The question is now a test of ${item.suite}.${other}`;
    });
  }

  private dismiss(item: ReviewItem): Promise<void> {
    return this.decide(item, async () => {
      await this.page.client.review.dismissItem({ traceId: item.traceId });
      return "Dismissed.";
    });
  }

  private draw(): void {
    const item = this.picker.picked;
    const queue = (item: ReviewItem) => html`<section class="card flush" aria-labelledby="queue">
      <div class="toolbar">
        <h2 id="queue">${count(this.items.length, "answer")}</h2>
        <small class="keys">
          <kbd>j</kbd> <kbd>k</kbd> move · <kbd>a</kbd> write the answer · <kbd>Ctrl</kbd> <kbd>Enter</kbd> accept ·
          <kbd>d</kbd> dismiss · <kbd>Esc</kbd> back
        </small>
      </div>
      <div class="split">
        ${this.picker.element}
        ${keyed(
          item,
          html`<div class="detail stack" role="group" aria-label="The picked answer" tabindex="0">
            ${story(item)}${item.state === ReviewState.OPEN ? this.form(item) : outcome(item)}${passages(item)}
          </div>`,
        )}
      </div>
    </section>`;
    this.page.show(
      "Review",
      html`${heading("Review", "Answers that users rated down. Accept one, and its question joins the gate.")}
      ${filters(this.page.query, FIELDS)} ${this.news}
      ${item ? queue(item) : empty("Nothing to review", "Answers arrive here when users rate them down.")}`,
    );
  }

  private form(item: ReviewItem) {
    const submit = (event: Event) => {
      event.preventDefault();
      void this.accept(item);
    };
    const draft = this.drafts.get(item);
    const keep = (event: Event) => {
      const { id, value } = event.target as HTMLTextAreaElement;
      this.drafts.set(item, { ...this.drafts.get(item), [id]: value });
    };
    const cancel = () => {
      this.confirm(undefined);
      this.picker.element.focus();
    };
    return html`<form class="stack" @submit=${submit}>
      <div class="field">
        <label for="expected"><b>What should the app have answered?</b></label>
        <textarea id="expected" rows="3" required dir="auto" .value=${draft?.expected ?? ""} @input=${keep}></textarea>
      </div>
      <div class="field">
        <label for="input"><b>Reword the question</b> (optional)</label>
        <textarea id="input" rows="1" dir="auto" aria-describedby="why" .value=${draft?.input ?? ""} @input=${keep}></textarea>
        <small id="why">
          It becomes the test's <code>input</code>. Use it to remove personal
          data${item.messages.length ? ", or to ask without the earlier messages" : ""}.
        </small>
      </div>
      <div class="buttons">
        ${
          this.dismissing === item
            ? html`<button type="button" id="dismiss" class="primary fail" @click=${() => this.dismiss(item)}>
                  Dismiss for good
                </button>
                <button type="button" @click=${cancel}>Keep it</button>`
            : html`<button type="submit" class="primary">Accept as a test</button>
                <button type="button" @click=${() => this.confirm(item)}>Dismiss…</button>`
        }
      </div>
    </form>`;
  }
}

function summary({ input, instance, suite, createdAt }: ReviewItem) {
  return html`<p class="clipped" dir="auto">${input.slice(0, 200)}</p>
    <small class="clipped">${instance || suite} · ${when(createdAt)}</small>`;
}

function story({ input, answer, comment, traceId, suite, messages }: ReviewItem) {
  return html`${messages.slice(0, -1).map(({ role, content }) => quoted(`Earlier, the ${role}`, content))}
    <div><h3 class="text" dir="auto">${input}</h3><small>${traceId} · suite ${suite}</small></div>
    <div class="sides">${quoted("The app answered", answer)}${comment ? quoted("The user wrote", comment) : nothing}</div>`;
}

function outcome({ state, expected, decidedBy }: ReviewItem) {
  return state === ReviewState.ACCEPTED
    ? quoted(`Accepted by ${decidedBy}, with this answer`, expected)
    : html`<p class="muted">Dismissed by ${decidedBy}.</p>`;
}

function passages({ contexts }: ReviewItem) {
  return contexts.map((text, at) => quoted(`Passage ${whole(at + 1)}`, text));
}
