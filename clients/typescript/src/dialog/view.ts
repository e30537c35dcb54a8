import { html, nothing } from "lit-html";
import { keyed } from "lit-html/directives/keyed.js";
import { GateMode } from "../gen/evals_api/v1/gate_pb.js";
import { type Evaluation, Role } from "../gen/evals_api/v1/results_pb.js";
import type { Section } from "../gen/evals_api/v1/wording_pb.js";
import { lostQuestions } from "../parts/changes.js";
import { buildName, count, shortCommit } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { metrics } from "../parts/metrics.js";
import { progressBanner, progressView } from "../parts/progress.js";
import { hasEnded } from "../parts/subject.js";
import { banner, notice, verdictBanner } from "../parts/verdict.js";
import { capital, dotted, facts, sectionBody, wordsOf } from "../parts/wording.js";
import { actions, type Host } from "./actions.js";
import type { Promotion } from "./promotion.js";

// A longer section is folded, so that it does not push the lost questions out of view.
const OPEN_ROWS = 3;

export function dialog(promotion: Promotion, host: Host) {
  const { deployment } = promotion.builds;
  const build = deployment.commit || deployment.id ? buildName(deployment) : "";
  return html`<section class="dialog" aria-labelledby="title">
    <div class="head">
      <div>
        <h2 id="title">Promote ${[deployment.instance, build].filter(Boolean).join(" ") || "this build"}?</h2>
        <p class="muted">${subtitle(promotion, host)}</p>
      </div>
      ${
        host.close
          ? html`<button type="button" class="quiet" aria-label="Close" @click=${host.close}>${icon("close")}</button>`
          : nothing
      }
    </div>
    <div class="body stack" role="group" aria-label="Result" tabindex="0">${body(promotion)}</div>
    <div class="foot stack" tabindex="-1">${actions(promotion, host)}</div>
  </section>`;
}

function subtitle({ builds, decision }: Promotion, { detailsUrl }: Host) {
  const evaluation = decision?.evaluation;
  const words = evaluation && wordsOf(evaluation);
  const text = dotted(
    words ? capital(words.against) : builds.main.commit && `Against main ${shortCommit(builds.main.commit)}`,
    evaluation && hasEnded(evaluation) && words?.extent,
    decision?.earlierAttempts && `${count(decision.earlierAttempts, "other evaluation")} of this build`,
  );
  const link = evaluation && detailsUrl?.replace("{id}", encodeURIComponent(evaluation.id));
  return html`${text}${link ? html`${text ? " · " : ""}<a href=${link}>Full result</a>` : nothing}`;
}

function body(promotion: Promotion) {
  const { decision, outage, progress } = promotion;
  if (!decision) {
    return outage
      ? banner("error", "The gate could not be checked", html`<p>${outage}</p>`)
      : banner("running", "Checking this build");
  }
  const { evaluation } = decision;
  const running = evaluation && !hasEnded(evaluation);
  const stale = outage && (!running || progress.connected);
  return html`${stale ? notice("warn", `What follows may be out of date. ${outage}`, "alert") : nothing}
  ${
    running
      ? html`${progressBanner(progress)}${progressView(progress, Role.CANDIDATE)}`
      : evaluation
        ? result(evaluation)
        : noResult(promotion)
  }`;
}

function noResult({ decision, builds, canEvaluate }: Promotion) {
  if (decision?.mode === GateMode.OFF) {
    return banner(
      "none",
      "The gate is off",
      html`<p>Builds of this app are promoted without an evaluation.</p>`,
    );
  }
  const next = canEvaluate
    ? html`An evaluation asks <code>${builds.deployment.url}</code> the suite's questions.`
    : "Start an evaluation from your pipeline, and it will show here.";
  const heading = decision?.earlierAttempts ? "No result that counts" : "No result yet";
  return banner("none", heading, html`<p>${decision?.message}</p><p>${next}</p>`);
}

function result(evaluation: Evaluation) {
  const words = wordsOf(evaluation);
  const section = (one: Section) =>
    html`<details class="section" ?open=${one.lines.length + one.rows.length <= OPEN_ROWS}>
      <summary>${one.title}</summary>
      ${sectionBody(one)}
    </details>`;
  // What the reader has unfolded belongs to one result.
  return keyed(
    evaluation.id,
    html`${verdictBanner(evaluation, innerWidth < 560 ? 1 : 3)} ${metrics(evaluation)}
    ${words.sections.map(section)}
    ${evaluation.comparison ? lostQuestions(evaluation.comparison, words) : nothing} ${facts(words.facts)}`,
  );
}
