import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { render } from "lit-html";
import { createClient } from "../client/client.js";
import type { CheckPromotionResponse } from "../gen/evals_api/v1/gate_pb.js";
import { oncePerFrame } from "../parts/timing.js";
import { notice } from "../parts/verdict.js";
import type { Builds } from "./builds.js";
import styles from "./dialog.css";
import { Promotion } from "./promotion.js";
import { dialog } from "./view.js";

export interface PromoteDetail extends Builds {
  decision: CheckPromotionResponse;
}

const CHECK_EVERY_MS = 5000;
const SHOWN_ONLY = ["actor", "details-url", "no-override", "closable"];

/** Shows whether a build may ship, and why. It fires `evals-promote`, and the host does the promoting. */
export class EvalsPromote extends HTMLElement {
  static observedAttributes = [
    ...["endpoint", "instance", "commit", "deployment-id", "deployed-at", "repository", "url"],
    ...["main-url", "main-commit", "start", ...SHOWN_ONLY],
  ];

  /** For a page with no proxy. It is not an attribute, so that it never appears in the markup. */
  declare token?: string;

  readonly #root = this.attachShadow({ mode: "open" });
  readonly #drawSoon = oncePerFrame(() => this.#draw());
  readonly #withdraw = () => this.#promotion?.withdraw();
  #promotion?: Promotion;
  #draft = { actor: "", reason: "" };
  #timer?: number;
  #restarting = false;

  constructor() {
    super();
    // Unlike a <style> element, this needs nothing from the host's content security policy.
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(styles);
    this.#root.adoptedStyleSheets = [sheet];
    new ResizeObserver(() => this.checkVisibility() || this.#withdraw()).observe(this);
  }

  connectedCallback(): void {
    addEventListener("pagehide", this.#withdraw);
    this.refresh();
  }

  disconnectedCallback(): void {
    removeEventListener("pagehide", this.#withdraw);
    this.#stop();
  }

  attributeChangedCallback(name: string, before: string | null, after: string | null): void {
    if (before === after) return;
    if (SHOWN_ONLY.includes(name)) this.#drawSoon();
    else this.refresh();
  }

  /** Starts over, such as after the host has failed to promote. */
  refresh(): void {
    this.#stop();
    if (this.#restarting) return;
    this.#restarting = true;
    // A host sets several attributes in a row, and only the last state should be asked about.
    queueMicrotask(() => {
      this.#restarting = false;
      if (this.isConnected) void this.#start();
    });
  }

  #stop(): void {
    this.#promotion?.close();
    this.#promotion = undefined;
    clearInterval(this.#timer);
  }

  async #start(): Promise<void> {
    const deployedAt = this.#text("deployed-at");
    if (deployedAt && Number.isNaN(Date.parse(deployedAt))) {
      render(
        notice("error", "deployed-at must be a time such as 2026-05-01T09:30:00Z.", "alert"),
        this.#root,
      );
      return;
    }
    const builds = this.#builds(deployedAt);
    const { gate } = createClient({ baseUrl: this.#text("endpoint") ?? location.origin, token: this.token });
    const promotion = new Promotion(gate, builds, this.#drawSoon, (decision) => {
      // A host may close its dialog by hiding this element, while a slow request is still under way.
      if (!this.checkVisibility()) return false;
      this.#emit("evals-promote", { ...builds, decision } satisfies PromoteDetail);
      return true;
    });
    this.#promotion = promotion;
    this.#draft.reason = "";
    this.#draw();
    this.#timer = setInterval(() => {
      if (!document.hidden && this.checkVisibility() && !promotion.promoted) void promotion.check();
    }, CHECK_EVERY_MS);
    const decision = await promotion.check();
    if (this.hasAttribute("start") && promotion.canEvaluate && !decision?.evaluation)
      await promotion.evaluate();
  }

  #builds(deployedAt?: string): Builds {
    return {
      deployment: {
        instance: this.#text("instance"),
        commit: this.#text("commit"),
        id: this.#text("deployment-id"),
        repository: this.#text("repository"),
        url: this.#text("url"),
        deployedAt: deployedAt ? exactly(deployedAt) : undefined,
      },
      main: { url: this.#text("main-url"), commit: this.#text("main-commit") },
    };
  }

  #draw(): void {
    if (!this.#promotion) return;
    const find = (selector: string) => this.#root.querySelector<HTMLElement>(selector);
    const [focused, form] = [this.#root.activeElement, find("form")];
    const host = {
      actor: this.#text("actor"),
      detailsUrl: this.#text("details-url"),
      mayOverride: !this.hasAttribute("no-override"),
      close: this.hasAttribute("closable") ? () => this.#close() : undefined,
      draft: this.#draft,
    };
    render(dialog(this.#promotion, host), this.#root);
    if (!form && find("form")) find("textarea")?.focus();
    else if (focused && !focused.isConnected)
      (find("textarea") || (form && find(".override")) || find(".foot"))?.focus();
  }

  #close(): void {
    // Whatever the host does next, a request that is under way must not end in a promotion.
    if (this.#promotion?.busy) this.refresh();
    this.#emit("evals-close");
  }

  #text(name: string): string | undefined {
    return this.getAttribute(name) || undefined;
  }

  #emit(name: string, detail?: PromoteDetail): void {
    this.dispatchEvent(new CustomEvent(name, { detail, bubbles: true, composed: true }));
  }
}

/** A Date keeps only milliseconds, and a time that differs at all counts as another deployment. */
function exactly(time: string) {
  const fraction = /:\d\d\.(\d+)/.exec(time)?.[1] ?? "";
  return { ...timestampFromMs(Date.parse(time)), nanos: Number(fraction.padEnd(9, "0").slice(0, 9)) };
}
