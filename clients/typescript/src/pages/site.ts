import { html, nothing, render } from "lit-html";
import { createClient } from "../client/client.js";
import { Code, hasCode } from "../client/errors.js";
import { messageOf } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { notice } from "../parts/verdict.js";
import { capital } from "../parts/wording.js";
import { historyPage } from "./history.js";
import { evaluationsPage, overridesPage, runsPage } from "./lists.js";
import { onlinePage } from "./online.js";
import { empty, link, type Page, showIn } from "./page.js";
import { keepPlace, place } from "./place.js";
import { promotePage } from "./promote.js";
import { reviewPage } from "./review.js";
import { borrowToken, savedToken, signOut, watchSession } from "./session.js";
import { SECTIONS, sectionsFor, showSignIn, signIn } from "./sign-in.js";
import { evaluationPage, runPage } from "./stored.js";

const PAGES = new Map<string, (page: Page, id: string) => Promise<void>>([
  ["evaluations", evaluationsPage],
  ["evaluations/id", evaluationPage],
  ["runs", runsPage],
  ["runs/id", runPage],
  ["history", historyPage],
  ["review", reviewPage],
  ["online", onlinePage],
  ["overrides", overridesPage],
  ["promote", promotePage],
]);

export async function showSite(header: HTMLElement, main: HTMLElement): Promise<void> {
  const show = showIn(main);
  const [, , section = "", id = ""] = location.pathname.split("/");
  const fail = async (error: unknown, tried = Boolean(savedToken())) => {
    if (!hasCode(error, Code.UNAUTHENTICATED) && !hasCode(error, Code.PERMISSION_DENIED)) {
      return show("Error", failure(error));
    }
    const token = savedToken();
    showSignIn(show, tried ? messageOf(error) : "", token ? await sectionsFor(token).catch(() => []) : []);
  };
  // Only a link or the person changes the fragment in this way, and never the page itself.
  addEventListener("hashchange", () => location.reload());
  try {
    const elsewhere = await signInFromLink();
    if (elsewhere) return location.replace(elsewhere);
  } catch (error) {
    enter(header, section);
    return fail(error, true);
  }
  if (!savedToken()) await borrowToken();
  const client = createClient({ baseUrl: location.origin, token: enter(header, section) });
  const open = PAGES.get(id ? `${section}/id` : section);
  if (!open)
    return show("Not found", html`<h1>Not found</h1>${empty("There is no such page", "Pick one above.")}`);
  await open({ client, query: new URLSearchParams(location.search), show }, id).catch(fail);
}

/** Moves a token out of the link's fragment, which no server sees. It stays there only for "Try again". */
async function signInFromLink(): Promise<string | undefined> {
  const token = place("token");
  if (!token) return undefined;
  keepPlace({ token: "" });
  return signIn(token, "link").catch((error) => {
    if (!hasCode(error, Code.UNAUTHENTICATED)) keepPlace({ token });
    throw error;
  });
}

/** Draws the navigation, and returns the token that the page is to use. */
function enter(header: HTMLElement, current: string): string | undefined {
  const token = savedToken();
  watchSession(token);
  const item = (section: string) =>
    html`<a href=${link(section)} aria-current=${section === current ? "page" : nothing}>${capital(section)}</a>`;
  render(
    html`<b class="brand">${icon("pass")}evals</b>
      <nav aria-label="Sections">${Object.keys(SECTIONS).map(item)}</nav>
      ${token ? html`<button type="button" class="quiet" @click=${signOut}>Sign out</button>` : nothing}`,
    header,
  );
  return token;
}

function failure(error: unknown) {
  return html`<div class="card stack narrow">
    <h1>This page could not be shown</h1>
    ${notice("error", messageOf(error), "alert")}
    <button type="button" @click=${() => location.reload()}>Try again</button>
  </div>`;
}
