// Where the reader is within a page. It is kept in the address's fragment, which a reload and a shared link
// keep, which works in a file, and which no server logs.

export function place(name: string): string {
  return new URLSearchParams(location.hash.slice(1)).get(name) ?? "";
}

/** An empty value removes its name. */
export function keepPlace(values: Record<string, string | undefined>): void {
  const all = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(values)) {
    if (value) all.set(name, value);
    else all.delete(name);
  }
  try {
    history.replaceState(null, "", location.href.replace(/#.*/, "") + (all.size ? `#${all}` : ""));
  } catch {
    // A browser refuses this in some sandboxes, and when a key is held down. The page works without it.
  }
}
