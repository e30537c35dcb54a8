// The token that this tab is signed in with. Tabs share it with each other, and sign out together.

const TOKEN = "evals-token";
const LINK = "evals-token-link";
/** In localStorage, the last sign-out of any tab. In sessionStorage, the last one before this tab signed in. */
const SIGNED_OUT = "evals-signed-out";
const ANSWER_WAIT_MS = 400;

const tabs = () => new BroadcastChannel("evals-session");

export function savedToken(): string | undefined {
  // A tab that was asleep, or on another site, learns of a sign-out only here.
  const signedOut = localStorage.getItem(SIGNED_OUT);
  if (signedOut && signedOut !== sessionStorage.getItem(SIGNED_OUT)) {
    sessionStorage.clear();
    sessionStorage.setItem(SIGNED_OUT, signedOut);
  }
  return sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN) ?? undefined;
}

/** `from` says who gave it: the person, who may want to stay signed in, or the link to this page. */
export function saveToken(token: string, from: "tab" | "device" | "link" = "tab"): void {
  savedToken();
  for (const name of [TOKEN, LINK]) sessionStorage.removeItem(name);
  (from === "device" ? localStorage : sessionStorage).setItem(TOKEN, token);
  if (from === "link") sessionStorage.setItem(LINK, location.pathname + location.search);
}

/** Whoever made such a link holds the token now in use, so the link can do no more than they could. */
export function linkBroughtToken(): boolean {
  return sessionStorage.getItem(LINK) === location.pathname + location.search;
}

/** Also forgets every tab's drafts, which may quote users. */
export function signOut(): void {
  localStorage.removeItem(TOKEN);
  localStorage.setItem(SIGNED_OUT, String(Date.now()));
  startOver();
}

/** A tab that was opened from another starts with nothing, so it asks the others for their token. */
export async function borrowToken(): Promise<void> {
  const channel = tabs();
  let waiting = true;
  channel.postMessage("wanted");
  await new Promise((resume) => {
    setTimeout(resume, ANSWER_WAIT_MS);
    channel.onmessage = ({ data }) => {
      // The other tab may not have heard of a sign-out yet.
      if (!data.token || savedToken() || data.signedOut !== localStorage.getItem(SIGNED_OUT)) return;
      saveToken(data.token);
      if (waiting) resume(undefined);
      else startOver();
    };
  });
  waiting = false;
}

/** Lends the token to new tabs, and takes the page away once that token is no longer this tab's. */
export function watchSession(token: string | undefined): void {
  const check = () => savedToken() !== token && startOver();
  // The back/forward cache shows a page again without running its script again.
  addEventListener("pageshow", check);
  addEventListener("storage", check);
  const channel = tabs();
  channel.onmessage = ({ data }) => {
    if (data === "wanted")
      channel.postMessage({ token: savedToken(), signedOut: sessionStorage.getItem(SIGNED_OUT) });
  };
}

function startOver(): void {
  document.body.replaceChildren();
  location.reload();
}
