// Lays out the server's words. A new line or section is written in evals_server/reporters/wording.py only.
import { create } from "@bufbuild/protobuf";
import { html, nothing } from "lit-html";
import {
  type Fact,
  type Section,
  type TableRow,
  type Wording,
  WordingSchema,
} from "../gen/evals_api/v1/wording_pb.js";
import type { Subject } from "./subject.js";
import { type Column, table } from "./table.js";
import { paragraph } from "./text.js";

const FIGURES = /^[-+\d.,\s>%$]*$/;

export function wordsOf(subject: Subject): Wording {
  return subject.wording ?? create(WordingSchema);
}

export function capital(words: string): string {
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** Joins the parts that are not empty. */
export function dotted(...parts: unknown[]): string {
  return parts.filter(Boolean).join(" · ");
}

export function facts(lines: (Pick<Fact, "label" | "text"> & Partial<Fact>)[] = []) {
  if (!lines.length) return nothing;
  return html`<dl class="facts">
    ${lines.map(
      ({ label, text, url = "" }) =>
        html`<dt>${capital(label)}</dt>
          <dd>${/^https?:\/\//.test(url) ? html`<a href=${url} rel="noreferrer">${text}</a>` : paragraph(text)}</dd>`,
    )}
  </dl>`;
}

export function sectionBody({ lines, headers, rows }: Section) {
  const columns = headers.map(
    (name, at): Column<TableRow> => ({
      name,
      cell: ({ cells }) => cells[at],
      style: rows.every(({ cells }) => FIGURES.test(cells[at] ?? "")) ? "number" : undefined,
    }),
  );
  return html`${facts(lines)}${rows.length ? table(columns, rows) : nothing}`;
}
