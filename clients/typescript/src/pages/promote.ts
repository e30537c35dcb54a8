import { html } from "lit-html";
import "../promote.js";
import { given } from "./filters.js";
import type { Page } from "./page.js";
import { linkBroughtToken, savedToken } from "./session.js";

const NAMES = ["instance", "commit", "deployment_id", "deployed_at", "main_commit"];
// With these, a stranger's link could have a signed-in reader send the app's key to any address.
const ONLY_WITH_A_TOKEN = ["url", "main_url", "start"];

export async function promotePage({ client, query, show }: Page): Promise<void> {
  const [instance, commit, id] = NAMES.map((name) => given(query, name));
  // Asked here first, so that a missing token leads to the sign-in form.
  await client.gate.checkPromotion({ deployment: { instance, commit, id } });
  const dialog = document.createElement("evals-promote");
  dialog.token = savedToken();
  dialog.setAttribute("details-url", "/ui/evaluations/{id}");
  for (const name of [...NAMES, ...(linkBroughtToken() ? ONLY_WITH_A_TOKEN : [])]) {
    if (given(query, name)) dialog.setAttribute(name.replace("_", "-"), given(query, name));
  }
  show(
    "Promote",
    html`<div class="stage">
      ${dialog}
      <h1 class="muted">The dialog as a platform embeds it. Here, Promote deploys nothing, but an override is real.</h1>
    </div>`,
  );
}
