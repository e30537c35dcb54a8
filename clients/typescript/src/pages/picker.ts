import { html, nothing, render } from "lit-html";

const ROW_PIXELS = 58;
const SPARE_ROWS = 8;
const STEPS: Record<string, number> = {
  ArrowDown: 1,
  j: 1,
  ArrowUp: -1,
  k: -1,
  PageDown: 10,
  PageUp: -10,
  End: Infinity,
  Home: -Infinity,
};

/** A list to pick one item from. Only the rows in view are in the document, so its length costs nothing. */
export class Picker<Item> {
  readonly element = document.createElement("div");
  private items: Item[] = [];
  private index = 0;

  constructor(
    label: string,
    private readonly key: (item: Item) => string,
    private readonly row: (item: Item) => unknown,
    private readonly onPick: () => void,
  ) {
    Object.assign(this.element, { className: "picker", role: "listbox", ariaLabel: label, tabIndex: 0 });
    this.element.addEventListener("scroll", () => this.draw(), { passive: true });
    this.element.addEventListener("keydown", (event) => this.step(event));
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  get picked(): Item | undefined {
    return this.items[this.index];
  }

  /** Stays on the picked item if it is still listed, else on the one at `fallback`. */
  setItems(items: Item[], fallback = this.index): void {
    const key = this.picked && this.key(this.picked);
    const kept = items.findIndex((item) => this.key(item) === key);
    const moved = kept !== this.index;
    this.items = items;
    this.index = this.within(kept < 0 ? fallback : kept);
    this.draw();
    if (moved) this.reveal();
  }

  step(event: KeyboardEvent): void {
    const step = STEPS[event.key];
    if (!step || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    this.pick(this.index + step);
    // The list itself may reach past the edge of the window.
    this.element.querySelector("[aria-selected]")?.scrollIntoView({ block: "nearest" });
  }

  pick(index: number): void {
    this.index = this.within(index);
    this.reveal();
    this.draw();
    this.onPick();
  }

  /** Returns whether that item is listed. */
  pickKey(key: string): boolean {
    const index = this.items.findIndex((item) => this.key(item) === key);
    if (index >= 0) this.pick(index);
    return index >= 0;
  }

  private within(index: number): number {
    return Math.max(0, Math.min(index, this.items.length - 1));
  }

  private reveal(): void {
    const { scrollTop, clientHeight } = this.element;
    const top = this.index * ROW_PIXELS;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW_PIXELS - clientHeight));
  }

  private draw(): void {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / ROW_PIXELS) - SPARE_ROWS);
    const shown = this.items.slice(first, first + Math.ceil(clientHeight / ROW_PIXELS) + 2 * SPARE_ROWS);
    // Set as a property, since the content security policy refuses a style attribute.
    const size = `height:${this.items.length * ROW_PIXELS}px;padding-top:${first * ROW_PIXELS}px;--row:${ROW_PIXELS}px`;
    render(
      html`<div .style=${size}>${shown.map((item, at) => this.option(item, first + at))}</div>`,
      this.element,
    );
    if (this.index >= first && this.index < first + shown.length) {
      this.element.setAttribute("aria-activedescendant", `option-${this.index}`);
    } else {
      this.element.removeAttribute("aria-activedescendant");
    }
  }

  private option(item: Item, index: number) {
    return html`<div
      role="option"
      id="option-${index}"
      aria-selected=${index === this.index || nothing}
      aria-posinset=${index + 1}
      aria-setsize=${this.items.length}
      @click=${() => this.pick(index)}
    >${this.row(item)}</div>`;
  }
}
