import { html, nothing } from "lit-html";
import { keyed } from "lit-html/directives/keyed.js";
import { pages } from "../client/client.js";
import { type ReviewItem, ReviewState } from "../gen/evals_api/v1/review_pb.js";
import { count, messageOf, when } from "../parts/format.js";
import { direction } from "../parts/text.js";
import { notice } from "../parts/verdict.js";
import { Decisions, draftOf, keepDraft } from "./decisions.js";
import { APP, type Filter, filters, given, noMatches, SUITE } from "./filters.js";
import { empty, heading, link, type Page } from "./page.js";
import { Picker } from "./picker.js";
import { keepPlace, place } from "./place.js";
import { type ItemView, itemDetail } from "./review-item.js";

const STATES = new Map([
  ["accepted", ReviewState.ACCEPTED],
  ["dismissed", ReviewState.DISMISSED],
]);
const STATE: Filter = {
  name: "state",
  label: "State",
  options: [
    ["", "Open"],
    ["accepted", "Accepted"],
    ["dismissed", "Dismissed"],
  ],
};

export function reviewPage(page: Page): Promise<void> {
  return new Queue(page).load();
}

/** The review queue. The pick and the focus move when the reviewer acts, and never when a save ends. */
class Queue {
  private readonly items: ReviewItem[] = [];
  private readonly state: ReviewState;
  private readonly decisions: Decisions;
  private readonly picker = new Picker<ReviewItem>(
    "Review queue",
    (item) => item.traceId,
    (item) => this.summary(item),
    () => this.picked(),
  );
  /** The item that the address names, until it arrives or the reviewer picks another. */
  private awaited = place("item");
  private dismissing?: { item: ReviewItem; typed: string };
  private none: unknown = empty("Nothing to review", "Answers arrive here when users rate them down.");
  private incomplete = "";

  constructor(private readonly page: Page) {
    this.state = STATES.get(given(page.query, "state")) ?? ReviewState.OPEN;
    if (this.state !== ReviewState.OPEN)
      this.none = empty(
        `Nothing is ${given(page.query, "state")}`,
        "An answer shows here once it is decided.",
      );
    this.decisions = new Decisions(page.client.review, () => this.refresh());
    document.addEventListener("keydown", (event) => this.onKey(event));
    addEventListener("beforeunload", (event) => this.decisions.saving.size && event.preventDefault());
  }

  async load(): Promise<void> {
    const { client, query } = this.page;
    const request = {
      suite: given(query, "suite"),
      instance: given(query, "instance"),
      state: this.state,
      pageSize: 200,
    };
    try {
      for await (const { items } of pages((pageToken) =>
        client.review.listItems({ ...request, pageToken }),
      )) {
        this.items.push(...items);
        if (!this.items.length) this.none = (await noMatches(this.page, [SUITE, APP])) ?? this.none;
        this.refresh();
        if (this.awaited) this.picker.pickKey(this.awaited);
      }
    } catch (error) {
      if (!this.items.length) throw error;
      this.incomplete = `Not every answer could be loaded. ${messageOf(error)}`;
      this.draw();
    }
  }

  private listed(): ReviewItem[] {
    return this.items.filter((item) => item.state === this.state);
  }

  private refresh(): void {
    const focused = document.activeElement;
    this.picker.setItems(this.listed());
    this.draw();
    if (!focused?.isConnected) this.picker.element.focus({ preventScroll: true });
  }

  private picked(): void {
    [this.awaited, this.dismissing] = ["", undefined];
    keepPlace({ item: this.picker.picked?.traceId });
    this.draw();
  }

  private onKey(event: KeyboardEvent): void {
    const [item, target, { key }] = [this.picker.picked, event.target as HTMLElement, event];
    const chord = event.ctrlKey || event.metaKey || event.altKey;
    if (!item || event.defaultPrevented || event.isComposing) return;
    if (key === "Escape" || (key === "Backspace" && this.dismissing?.typed)) this.askToDismiss(undefined);
    else if (key === "Enter" && event.repeat && (chord || this.dismissing)) event.preventDefault();
    else if (key === "Enter" && chord && target.matches("textarea")) target.closest("form")?.requestSubmit();
    else if (!chord && key.length === 1 && !target.matches("input, select, textarea"))
      this.onLetter(event, item);
  }

  /** A letter that is no shortcut starts the answer, so running text ends up in the box and decides nothing. */
  private onLetter(event: KeyboardEvent, item: ReviewItem): void {
    const { key } = event;
    const typed = this.dismissing?.typed ?? "";
    if (!typed && (key === "j" || key === "k")) this.picker.step(event);
    else if (item.state !== ReviewState.OPEN || (key === " " && !typed)) return;
    else if (key === "d" && !typed) this.askToDismiss(item, key);
    else this.write(item, key === "a" && !typed ? "" : typed + key);
    event.preventDefault();
  }

  private write(item: ReviewItem, more = ""): void {
    if (more && !this.decisions.saving.has(item))
      keepDraft(item, { expected: draftOf(item).expected + more });
    this.dismissing = undefined;
    this.draw();
    const box = document.querySelector<HTMLTextAreaElement>(
      this.decisions.problems.get(item)?.reword ? "#input" : "#expected",
    );
    (box ?? this.picker.element).focus();
    box?.setSelectionRange(box.value.length, box.value.length);
  }

  private askToDismiss(item?: ReviewItem, typed = ""): void {
    this.dismissing = item && { item, typed };
    this.draw();
    (document.getElementById("dismiss") ?? this.picker.element).focus();
  }

  /** Goes on to the next item at once, so that nobody waits for a save. */
  private async decide(item: ReviewItem, sending: Promise<void>, writeNext = false): Promise<void> {
    const [listed, { saving, problems }] = [this.listed(), this.decisions];
    const at = listed.indexOf(item);
    const next = [...listed.slice(at), ...listed.slice(0, at).reverse()].find((other) => !saving.has(other));
    this.picker.pickKey((next ?? item).traceId);
    if (writeNext) this.write(next ?? item);
    else this.picker.element.focus();
    await sending;
    // Its boxes were locked while it was saved, so this interrupts no typing.
    if (this.picker.picked === item && problems.get(item)?.reword) this.write(item);
  }

  private async undo(item: ReviewItem): Promise<void> {
    const before = this.picker.picked;
    await this.decisions.reopen(item);
    if (this.picker.picked === before && !document.activeElement?.matches("textarea"))
      this.picker.pickKey(item.traceId);
  }

  private view(item: ReviewItem): ItemView {
    const { decisions } = this;
    const problem = decisions.problems.get(item);
    return {
      problem,
      saving: decisions.saving.has(item),
      dismissing: this.dismissing?.item === item,
      accept: () => this.decide(item, decisions.accept(item, Boolean(problem?.theirs)), true),
      concede: () => decisions.concede(item),
      askToDismiss: (asking) => this.askToDismiss(asking ? item : undefined),
      dismiss: () => this.decide(item, decisions.dismiss(item)),
      reopen: () => decisions.reopen(item),
    };
  }

  private summary(item: ReviewItem) {
    const { input, instance, suite, createdAt } = item;
    const { saving, problems } = this.decisions;
    const mark = saving.has(item) ? "Saving…" : problems.has(item) && "Not saved";
    return html`<p class="clipped" dir=${direction(input)}>${input.slice(0, 200)}</p>
      <small class="clipped">
        ${mark ? html`<span class="trend ${problems.has(item) ? "worse" : ""}">${mark}</span>` : nothing}${instance || suite} · ${when(createdAt)}
      </small>`;
  }

  /** One problem at a time, the picked item's first, and then how the other saves stand. */
  private news() {
    const { saving, problems, latest } = this.decisions;
    const { picked } = this.picker;
    const failed = picked && problems.has(picked) ? picked : [...problems.keys()].at(-1);
    const action = (text: string, act: () => unknown) =>
      html`<button type="button" @click=${act}>${text}</button>`;
    const lines = [this.incomplete ? notice("error", this.incomplete, "alert") : nothing, nothing, nothing];
    if (failed) {
      const text = html`${named(failed)} was not saved. ${problems.get(failed)?.message}`;
      const state = problems.get(failed)?.decided;
      const way = state
        ? itemLink("See their decision", failed, state)
        : failed.state !== this.state
          ? action("Try again", () => this.undo(failed))
          : failed !== picked &&
            action("Show it", () => this.picker.pickKey(failed.traceId) && this.write(failed));
      lines[1] = notice("fail", text, "alert", way || nothing);
    }
    if (saving.size) lines[2] = notice("running", `Saving ${count(saving.size, "decision")}…`);
    else if (latest?.state === ReviewState.OPEN) {
      const open = itemLink("Review it", latest);
      lines[2] = notice(
        "pass",
        html`Reopened ${named(latest)}.`,
        "status",
        this.state === latest.state ? nothing : open,
      );
    } else if (latest) {
      const text =
        latest.state === ReviewState.ACCEPTED
          ? `Accepted. The question is now a test of ${latest.suite}.`
          : html`Dismissed ${named(latest)}.`;
      lines[2] = notice(
        "pass",
        text,
        "status",
        action("Undo", () => this.undo(latest)),
      );
    }
    return html`<div class="news stack">${lines}</div>`;
  }

  private draw(): void {
    const item = this.picker.picked;
    const queue = (item: ReviewItem) => html`<section class="card flush" aria-labelledby="queue">
      <div class="toolbar">
        <h2 id="queue">${count(this.listed().length, "answer")}</h2>
        <small class="keys" ?hidden=${this.state !== ReviewState.OPEN}>
          <kbd>j</kbd> <kbd>k</kbd> move · <kbd>a</kbd> write the answer · <kbd>Ctrl</kbd> <kbd>Enter</kbd> accept ·
          <kbd>d</kbd> <kbd>Enter</kbd> dismiss · <kbd>Esc</kbd> back
        </small>
      </div>
      <div class="split">
        ${this.picker.element}
        ${keyed(
          item,
          html`<div class="detail stack" role="group" aria-label="The picked answer" tabindex="0">
            ${itemDetail(item, this.view(item))}
          </div>`,
        )}
      </div>
    </section>`;
    this.page.show(
      "Review",
      html`${heading("Review", "Answers that users rated down. Accept one, and its question joins the gate.")}
      ${filters(this.page, [SUITE, APP, STATE])}
      <div>${this.news()}${item ? queue(item) : this.none}</div>`,
    );
  }
}

function itemLink(text: string, { traceId }: ReviewItem, state?: string) {
  return html`<a href="${link("review", { state })}#${new URLSearchParams({ item: traceId })}">${text}</a>`;
}

function named({ input }: ReviewItem) {
  return html`“<bdi>${input.length > 40 ? `${input.slice(0, 40)}…` : input}</bdi>”`;
}
