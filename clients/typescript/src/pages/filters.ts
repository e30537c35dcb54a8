import { html, nothing, render } from "lit-html";
import type { ListNamesResponse } from "../gen/evals_api/v1/runs_pb.js";
import { shortCommit } from "../parts/format.js";
import { empty, type Page } from "./page.js";

export interface Filter {
  name: string;
  label: string;
  /** Values and their labels, for a menu. */
  options?: [string, string][];
  /** The server's list of the names to offer, for a text field. */
  names?: keyof ListNamesResponse & ("suites" | "instances" | "commits");
}

export const SUITE: Filter = { name: "suite", label: "Suite", names: "suites" };
export const APP: Filter = { name: "instance", label: "App", names: "instances" };
export const COMMIT: Filter = { name: "commit", label: "Commit", names: "commits" };

const MOST_OFFERED = 12;

export function given(query: URLSearchParams, name: string): string {
  return query.get(name)?.trim() ?? "";
}

/** A plain GET form, so that every view has an address that can be shared. */
export function filters({ client, query }: Pick<Page, "client" | "query">, fields: Filter[]) {
  const offer = async ({ target }: Event) => {
    const { list, name } = target as HTMLInputElement;
    const kind = fields.find((field) => field.name === name)?.names;
    if (!kind || !list || list.options.length) return;
    // Without the offers, a name can still be typed.
    const found = await client.runs.listNames({}).catch(() => undefined);
    render(
      found?.[kind].map((one) => html`<option value=${one}></option>`),
      list,
    );
  };
  return html`<form class="filters" role="search" @focusin=${offer}>
    ${fields.map((field) => control(field, query.get(field.name) ?? ""))}
    <button type="submit">Apply</button>
  </form>`;
}

function control({ name, label, options }: Filter, value: string) {
  return html`<div class="field">
    <label class="label" for="filter-${name}">${label}</label>
    ${
      options
        ? html`<select id="filter-${name}" name=${name}>
            ${options.map(([key, text]) => html`<option value=${key} ?selected=${key === value}>${text}</option>`)}
          </select>`
        : html`<input id="filter-${name}" name=${name} value=${value} list="names-${name}" placeholder="Any"
              spellcheck="false" autocomplete="off" />
            <datalist id="names-${name}"></datalist>`
    }
  </div>`;
}

/**
 * What to show when the filters found nothing, or undefined if none is set. The server matches whole names,
 * so part of a name, in any case, leads on to the one name that has it, or to a choice of those that do.
 */
export async function noMatches({ client, query }: Page, fields: Filter[]): Promise<unknown> {
  const typed = fields.filter(({ name }) => given(query, name));
  if (!typed.length) return undefined;
  const parts = Object.fromEntries(
    typed.filter(({ names }) => names).map(({ name }) => [name, given(query, name)]),
  );
  const known = await client.runs.listNames(parts);
  const address = (name: string, value: string) =>
    `${location.pathname}?${new URLSearchParams({ ...Object.fromEntries(query), [name]: value })}`;
  const offers = [];
  for (const { name, names } of typed) {
    const near = names && !known[names].includes(given(query, name)) ? known[names] : [];
    if (near[0] && near.length === 1) {
      location.replace(address(name, near[0]));
      return nothing;
    }
    offers.push(
      ...near
        .slice(0, MOST_OFFERED)
        .map((one) => html`<a href=${address(name, one)}>${shortCommit(one)}</a>`),
    );
  }
  return offers.length
    ? empty("Several names match", html`<span class="buttons">${offers}</span>`)
    : empty("Nothing matches", html`<a href=${location.pathname}>Clear the filters</a>`);
}
