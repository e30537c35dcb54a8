import { html, nothing } from "lit-html";

export interface Column<Item> {
  name: string;
  cell(item: Item): unknown;
  style?: "number" | "wide" | "tight";
}

/** At phone width, each row becomes a block of labelled lines. */
export function table<Item>(columns: Column<Item>[], items: Item[]) {
  return html`<table class="listing">
    <thead>
      <tr>${columns.map(({ name, style }) => html`<th scope="col" class=${style ?? nothing}>${name}</th>`)}</tr>
    </thead>
    <tbody>
      ${items.map(
        (item) => html`<tr>
          ${columns.map(
            ({ name, cell, style }) =>
              html`<td class=${style ?? nothing} data-label=${name}><div>${cell(item)}</div></td>`,
          )}
        </tr>`,
      )}
    </tbody>
  </table>`;
}
