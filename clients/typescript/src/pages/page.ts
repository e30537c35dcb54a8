import { html, render } from "lit-html";
import type { Client } from "../client/client.js";
import { icon } from "../parts/icons.js";

/** What a page needs from the frame around it. */
export interface Page {
  client: Client;
  query: URLSearchParams;
  show(title: string, content: unknown): void;
}

export function showIn(container: HTMLElement): Page["show"] {
  return (title, content) => {
    document.title = `${title} · evals`;
    render(content, container);
  };
}

export function link(page: string, query: Record<string, string | undefined> = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return `/ui/${page}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function heading(title: string, detail: unknown) {
  return html`<div><h1>${title}</h1><p class="muted">${detail}</p></div>`;
}

export function empty(title: string, advice: unknown) {
  return html`<div class="card empty">${icon("none")}<h2>${title}</h2><p class="muted">${advice}</p></div>`;
}
