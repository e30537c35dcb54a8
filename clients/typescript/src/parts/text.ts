import { diffArrays } from "diff";
import { html } from "lit-html";

// A word, or a character of a script that has no spaces, or any other character; each with its spaces.
const TOKEN = /(?:[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|[\p{L}\p{N}\p{M}]{1,40}|.)\s{0,4}/gsu;
const RIGHT_TO_LEFT = /[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;
const MOST_EDITS = 600;
const MOST_PARTS = 24;
// These three count tokens: those shown of a long text, those beside a difference, and the fewest worth a fold.
const OPENING = 150;
const CONTEXT = 15;
const WORTH_FOLDING = 50;

/** The direction of most of the words. `dir="auto"` goes by the first letter, which is often a brand's. */
export function direction(text = ""): "ltr" | "rtl" {
  const words = text.slice(0, 1000).match(/[\p{L}\p{M}]+/gu) ?? [];
  return words.filter((word) => RIGHT_TO_LEFT.test(word)).length * 2 > words.length ? "rtl" : "ltr";
}

/** A user's or an app's text. `shown` is the same with marks or folds. */
export function paragraph(text: string, shown: unknown = folded(text)) {
  return html`<p class="text" dir=${direction(text)}>${shown}</p>`;
}

export function quoted(label: string, text: string, shown?: unknown) {
  return html`<div class="quoted"><p class="label">${label}</p>${paragraph(text, shown)}</div>`;
}

/** The start of a long text, and a button for the rest. */
export function folded(text: string): unknown {
  return foldMiddle(tokensOf(text), OPENING, 0);
}

/** Both texts, with the words that only one of them has marked, and long stretches of the others folded. */
export function markDifferences(main: string, candidate: string): [unknown, unknown] {
  const [olds, news] = [tokensOf(main), tokensOf(candidate)];
  const bare = (tokens: string[]) => tokens.map((token) => token.trim());
  const parts = diffArrays(bare(olds), bare(news), { maxEditLength: MOST_EDITS });
  if (!parts) {
    // Texts that are far apart get no marks, and show from where they part.
    const shared = olds.findIndex((token, at) => token !== news[at]);
    const rest = (tokens: string[]) => [
      foldMiddle(tokens.splice(0, shared < 0 ? olds.length : shared), 0, CONTEXT),
      foldMiddle(tokens, OPENING, 0),
    ];
    return [rest([...olds]), rest(news)];
  }
  if (parts.every(({ added, removed }) => !added && !removed)) return [folded(main), folded(candidate)];
  // Texts that were both cut short may end at different words, which is no difference between them.
  const lastShared = parts.findLastIndex(
    ({ added, removed }, at) => !added && !removed && at < parts.length - 1,
  );
  const wereCut = main.endsWith("…") && candidate.endsWith("…") && lastShared > 1;
  const left: unknown[] = [];
  const right: unknown[] = [];
  for (const [at, { added, removed, count }] of parts.entries()) {
    if (wereCut && at > lastShared) break;
    if (removed) left.push(marked(olds.splice(0, count), (words) => html`<del>${words}</del>`));
    else if (added) right.push(marked(news.splice(0, count), (words) => html`<ins>${words}</ins>`));
    else {
      const [head, tail] = [at > 0 ? CONTEXT : 0, at < parts.length - 1 ? CONTEXT : 0];
      left.push(foldMiddle(olds.splice(0, count), head, tail));
      right.push(foldMiddle(news.splice(0, count), head, tail));
    }
  }
  const first = (side: unknown[]) =>
    side.length > MOST_PARTS ? [side.slice(0, MOST_PARTS), fold("the rest", side.slice(MOST_PARTS))] : side;
  return [
    [first(left), olds.join("")],
    [first(right), news.join("")],
  ];
}

function tokensOf(text: string): string[] {
  return text.match(TOKEN) ?? [];
}

function marked(tokens: string[], mark: (words: unknown) => unknown): unknown {
  const last = tokens.pop() ?? "";
  return [mark(foldMiddle([...tokens, last.trimEnd()], OPENING, 0)), last.slice(last.trimEnd().length)];
}

function foldMiddle(tokens: string[], head: number, tail: number): unknown {
  if (tokens.length < head + tail + WORTH_FOLDING) return tokens.join("");
  const end = tokens.length - tail;
  const middle = tokens.slice(head, end).join("");
  const label = `${middle.length.toLocaleString("en")} more characters`;
  return [tokens.slice(0, head).join(""), fold(label, middle), tokens.slice(end).join("")];
}

function fold(label: string, content: unknown) {
  const unfold = (event: Event) => {
    const button = event.currentTarget as HTMLElement;
    const rest = button.nextElementSibling as HTMLElement;
    [button.hidden, rest.hidden] = [true, false];
    rest.focus({ preventScroll: true });
  };
  return html`<button type="button" class="fold" dir="ltr" @click=${unfold}>Show ${label}</button><span hidden tabindex="-1">${content}</span>`;
}
