import { html } from "lit-html";
import type { ToolCall, Turn } from "../gen/evals_api/v1/rows_pb.js";
import { count } from "./format.js";
import { facts } from "./wording.js";

export function callText(call: ToolCall): string {
  return `${call.name}(${call.arguments})`;
}

/** Who said what in a conversation. `other` is the other side's, and `before` counts the turns left out. */
export function turns(transcript: Turn[], other: Turn[] = [], before = 0) {
  return transcript.map(
    ({ input, answer, toolCalls, contexts }, at) => html`<div class="quoted">
      <p class="label">Turn ${before + at + 1}${other[at] && other[at].answer !== answer ? html` · <b>the replies differ</b>` : ""}</p>
      ${facts([
        { label: "User", text: input },
        ...toolCalls.map((call) => ({ label: "Tool", text: callText(call) })),
        { label: "App", text: answer },
        ...(contexts.length ? [{ label: "From", text: count(contexts.length, "passage") }] : []),
      ])}
    </div>`,
  );
}
