import { html, nothing } from "lit-html";
import type { Event, RoundProgress, RowProgress } from "../gen/evals_api/v1/events_pb.js";
import { Role } from "../gen/evals_api/v1/results_pb.js";
import { figure, whole } from "./format.js";
import { direction } from "./text.js";
import { banner, notice } from "./verdict.js";

const RECENT = 5;
const SIDES: Record<number, string> = { [Role.BASELINE]: "Main", [Role.CANDIDATE]: "Candidate" };

/** What a stream has said so far. Its size does not grow with the rows. */
export class Progress {
  connected = true;
  round?: RoundProgress;
  /** Why some rows are being asked again, until the next round. */
  recheck = "";
  /** Why the gate will fail however the rest goes, once that is known. */
  certainFail = "";
  readonly latest = new Map<Role, RowProgress>();
  recent: RowProgress[] = [];

  add({ kind }: Event): void {
    if (kind.case === "round") [this.round, this.recheck] = [kind.value, ""];
    if (kind.case === "recheck") this.recheck = kind.value.why;
    if (kind.case === "certainFail") this.certainFail = kind.value.message;
    if (kind.case !== "row") return;
    // A row that only checks another answer belongs to no round, and moves no bar.
    if (kind.value.result?.uncounted) return;
    this.latest.set(kind.value.role, kind.value);
    // Main's answers may all come at once, from an earlier gate.
    if (kind.value.role !== Role.BASELINE) this.recent = [kind.value, ...this.recent.slice(0, RECENT - 1)];
  }
}

export function progressBanner({ round: current, recheck, certainFail, connected }: Progress) {
  const round = current?.round;
  const which = round && round.limit > 1 ? `: round ${round.number} of up to ${round.limit}` : "";
  const heading = round ? `Running${which}` : "Waiting to start";
  const why = round ? recheck || round.why : "It begins once a worker is free and the app answers.";
  return html`${banner("running", heading, html`<p>${why || "The verdict follows the last answer."}</p>`)}
  ${certainFail ? notice("fail", html`<b>This gate will fail.</b> ${certainFail}`) : nothing}
  ${connected ? nothing : notice("warn", "The connection dropped. Reconnecting; no answer is lost.")}`;
}

export function progressView(progress: Progress, tested: Role) {
  const { round, latest, recent } = progress;
  if (!round) return nothing;
  const roles = round.sides > 1 ? [Role.BASELINE, tested] : [tested];
  const names = [...new Set([...latest.values()].flatMap((row) => Object.keys(row.means)))].sort();
  return html`<div class="progress">
    <div class="sides">${roles.map((role) => side(role, round, latest.get(role), names))}</div>
    ${
      recent.length
        ? html`<p class="latest"><b>Latest answers</b></p>
            <ul class="feed">${recent.map(answered)}</ul>`
        : nothing
    }
  </div>`;
}

function side(role: Role, round: RoundProgress, latest: RowProgress | undefined, names: string[]) {
  const name = SIDES[role] ?? "App";
  const done = latest && latest.result?.round === round.round?.number ? latest.done : 0;
  return html`<div class="lane" role="group" aria-label=${name}>
    <p class="spread"><b>${name}</b><span class="muted">${whole(done)} of ${whole(round.rows)}</span></p>
    <progress aria-label="${name}: questions answered" max=${round.rows} value=${done}></progress>
    <dl>
      ${names.map(
        (metric) =>
          html`<div class="spread"><dt>${metric}</dt><dd>${figure(latest?.means[metric])}</dd></div>`,
      )}
    </dl>
  </div>`;
}

function answered({ result }: RowProgress) {
  if (!result) return nothing;
  const scores = Object.entries(result.scores)
    .sort(([one], [other]) => one.localeCompare(other))
    .slice(0, 2)
    .map(([name, score]) => `${name} ${figure(score.value)}`);
  return html`<li class="spread">
    <span class="clipped" dir=${direction(result.input)}>${result.input}</span>
    <small class=${result.error ? "worse" : ""}>${result.error ? "the call failed" : scores.join(" · ")}</small>
  </li>`;
}
