import { html, nothing } from "lit-html";
import { createClient } from "../client/client.js";
import { Code, EvalsApiError } from "../client/errors.js";
import { messageOf } from "../parts/format.js";
import { inTime } from "../parts/timing.js";
import { notice } from "../parts/verdict.js";
import { capital } from "../parts/wording.js";
import { link, type Page } from "./page.js";
import { saveToken } from "./session.js";

/** The sections of the site, each with the scopes of which a token needs one. */
export const SECTIONS: Record<string, string[]> = {
  evaluations: ["read"],
  runs: ["read"],
  history: ["read"],
  review: ["review"],
  online: ["read", "review"],
  overrides: ["read", "override"],
};

/** The sections that a token opens. It throws if the server does not know the token. */
export async function sectionsFor(token: string): Promise<string[]> {
  if (!/^[!-~]+$/.test(token)) {
    throw new EvalsApiError(Code.UNAUTHENTICATED, "A token has no spaces or accents. Copy it again.");
  }
  const { runs } = createClient({ baseUrl: location.origin, token });
  const { scopes } = await inTime((signal) => runs.getCaller({}, { signal }));
  return Object.keys(SECTIONS).filter((name) => SECTIONS[name]?.some((scope) => scopes.includes(scope)));
}

/** Keeps a token once the server has accepted it, and returns where to go if it cannot open this list. */
export async function signIn(pasted: string, from: "tab" | "device" | "link"): Promise<string | undefined> {
  const token = pasted.trim().replace(/^(authorization:\s*)?bearer\s+/i, "");
  const open = await sectionsFor(token);
  saveToken(token, from);
  const [, , section = "", id] = location.pathname.split("/");
  return section in SECTIONS && !id && open[0] && !open.includes(section) ? link(open[0]) : undefined;
}

/** `open` are the sections that the token in use does open. */
export function showSignIn(show: Page["show"], refusal: string, open: string[] = [], busy = false): void {
  const submit = async (event: SubmitEvent) => {
    event.preventDefault();
    if (busy) return;
    const fields = new FormData(event.target as HTMLFormElement);
    showSignIn(show, "", open, true);
    try {
      const elsewhere = await signIn(String(fields.get("token")), fields.has("remember") ? "device" : "tab");
      if (elsewhere) location.replace(elsewhere);
      else location.reload();
    } catch (error) {
      showSignIn(show, messageOf(error), open);
    }
  };
  const links = open.map((name, at) => html`${at ? ", " : ""}<a href=${link(name)}>${capital(name)}</a>`);
  show(
    "Sign in",
    html`<form class="card stack narrow" method="post" @submit=${submit}>
      <h1>Sign in</h1>
      ${refusal ? notice("fail", refusal, "alert") : nothing}
      ${links.length ? html`<p>You are still signed in, with a token that opens ${links}.</p>` : nothing}
      <label class="field">
        <b>Token</b>
        <input name="token" type="password" required autocomplete="current-password" />
      </label>
      <label><input name="remember" type="checkbox" /> Stay signed in on this device</label>
      <button type="submit" class="primary" aria-busy=${busy}>${busy ? "Checking…" : "Sign in"}</button>
      <p class="muted">
        Results need the scope <code>read</code>, and the review queue <code>review</code>. Make a token with
        <code>evals token create</code>.
      </p>
    </form>`,
  );
  const input = document.querySelector<HTMLInputElement>("[name=token]");
  input?.focus();
  if (refusal) input?.select();
}
