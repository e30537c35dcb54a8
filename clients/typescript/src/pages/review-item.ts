import { html, nothing } from "lit-html";
import { live } from "lit-html/directives/live.js";
import { type ReviewItem, ReviewState } from "../gen/evals_api/v1/review_pb.js";
import { whole } from "../parts/format.js";
import { direction, folded, quoted } from "../parts/text.js";
import { type Draft, draftOf, keepDraft, type Problem } from "./decisions.js";

/** Where the picked item stands, and what its buttons do. */
export interface ItemView {
  saving: boolean;
  dismissing: boolean;
  problem?: Problem;
  accept(): void;
  concede(): void;
  askToDismiss(asking: boolean): void;
  dismiss(): void;
  reopen(): void;
}

export function itemDetail(item: ReviewItem, view: ItemView) {
  const { input, answer, comment, traceId, suite, messages, contexts } = item;
  const reopen = html`<div class="buttons">
    <button type="button" ?disabled=${view.saving} @click=${view.reopen}>Reopen</button>
  </div>`;
  return html`${messages.slice(0, -1).map(({ role, content }) => quoted(`Earlier, the ${role}`, content))}
    <div>
      <h3 class="text" dir=${direction(input)}>${folded(input)}</h3>
      <small>${traceId} · suite ${suite}</small>
    </div>
    <div class="sides">${quoted("The app answered", answer)}${comment ? quoted("The user wrote", comment) : nothing}</div>
    ${item.state === ReviewState.OPEN ? form(item, view) : [outcome(item), reopen]}
    ${contexts.map((text, at) => quoted(`Passage ${whole(at + 1)}`, text))}`;
}

function outcome({ state, expected, rewordedInput, decidedBy }: ReviewItem) {
  if (state !== ReviewState.ACCEPTED) return html`<p class="muted">Dismissed by ${decidedBy}.</p>`;
  return html`<div class="sides">
    ${quoted(`Accepted by ${decidedBy}, with this answer`, expected)}
    ${rewordedInput ? quoted("The test asks this instead", rewordedInput) : nothing}
  </div>`;
}

function form(item: ReviewItem, view: ItemView) {
  const submit = (event: Event) => {
    event.preventDefault();
    view.accept();
  };
  const keep = (event: Event) => {
    const box = event.target as HTMLTextAreaElement;
    keepDraft(item, { [box.id]: box.value });
    box.dir = direction(box.value);
  };
  const draft = draftOf(item);
  const box = (id: keyof Draft) =>
    html`<textarea id=${id} rows=${id === "input" ? 1 : 3} ?required=${id === "expected"} ?readonly=${view.saving}
      aria-describedby=${id === "input" ? "why" : nothing} dir=${direction(draft[id])} .value=${live(draft[id])}></textarea>`;
  return html`<form class="stack" @submit=${submit} @input=${keep}>
    ${view.problem?.theirs ? outcome(view.problem.theirs) : nothing}
    <div class="field">
      <label for="expected"><b>What should the app have answered?</b></label>
      ${box("expected")}
    </div>
    <div class="field">
      <label for="input"><b>Reword the question</b> (optional)</label>
      ${box("input")}
      <small id="why">
        It becomes the test's <code>input</code>. Use it to remove personal
        data${item.messages.length ? ", or to ask without the earlier messages" : ""}.
      </small>
    </div>
    <div class="buttons" @click=${{ handleEvent: ignoreSecondClick, capture: true }}>${buttons(view)}</div>
  </form>`;
}

const DOUBLE_CLICK_MS = 500;
let lastClick: MouseEvent | undefined;

/** A double click's second half lands on the next item's button, where Firefox counts it as a first click. */
function ignoreSecondClick(event: MouseEvent): void {
  const last = lastClick;
  lastClick = event;
  const repeats =
    last &&
    event.timeStamp - last.timeStamp < DOUBLE_CLICK_MS &&
    Math.hypot(event.x - last.x, event.y - last.y) < 5;
  // A key press also makes a click, with a `detail` of 0.
  if (!event.detail || (event.detail === 1 && !repeats)) return;
  event.preventDefault();
  event.stopPropagation();
}

function buttons(view: ItemView) {
  if (view.saving) return html`<button type="button" disabled>Saving…</button>`;
  if (view.problem?.theirs) {
    return html`<button type="submit" class="primary">Replace with mine</button>
      <button type="button" @click=${view.concede}>Keep theirs</button>`;
  }
  if (view.dismissing) {
    return html`<button type="button" id="dismiss" class="primary fail" @click=${view.dismiss}>Yes, dismiss</button>
      <button type="button" @click=${() => view.askToDismiss(false)}>Keep it</button>`;
  }
  return html`<button type="submit" class="primary">Accept as a test</button>
    <button type="button" @click=${() => view.askToDismiss(true)}>Dismiss…</button>`;
}
