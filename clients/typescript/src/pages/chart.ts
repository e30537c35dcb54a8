import { html, nothing, svg } from "lit-html";
import type { Evaluation } from "../gen/evals_api/v1/results_pb.js";
import { buildName, limit } from "../parts/format.js";
import type { WordedMetric } from "../parts/metrics.js";
import { type Standing, type Tone, VERDICTS } from "../parts/verdict.js";
import { link } from "./page.js";

export interface Point {
  evaluation: Evaluation;
  row: WordedMetric;
}

const UNCHECKED: Standing = { tone: "none", word: "No threshold" };

/** The metric's own verdict, since a gate may have failed on another. */
export function standingOf({ row }: Point): Standing {
  return VERDICTS[row.verdict] ?? UNCHECKED;
}

const [TOP, BOTTOM] = [16, 250];
export const LABEL_Y = BOTTOM + 22;
const MARKS: Partial<Record<Tone, string>> = {
  pass: "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
  warn: "M0-6.5 6.5 5h-13z",
  fail: "M-6.5-4-4-6.5 0-2.5 4-6.5 6.5-4 2.5 0 6.5 4 4 6.5 0 2.5-4 6.5-6.5 4-2.5 0z",
  error: "M-5-5h10v10h-10z",
  none: "M0-5 5 0 0 5-5 0z",
};

/** A metric over builds, the oldest first. The table beside it holds the same figures. */
export function chart(points: Point[], metric: string) {
  const values = points.flatMap(({ row }) => [row.candidate ?? [], row.baseline ?? []].flat());
  const { y, grid } = scale(values, points.at(-1)?.row ?? {});
  const x = (place: number) => `${((place + 0.5) / points.length) * 100}%`;
  const trace = (field: "candidate" | "baseline") =>
    points.map(({ row }, at) => {
      const [from, to] = [points[at - 1]?.row[field], row[field]];
      if (from === undefined || to === undefined) return nothing;
      return svg`<line class="trace-${field}" x1=${x(at - 1)} x2=${x(at)} y1=${y(from)} y2=${y(to)}/>`;
    });
  const every = Math.ceil(points.length / Math.max(2, Math.floor(Math.min(innerWidth, 1200) / 110)));

  return html`<svg class="chart" role="img" aria-label="${metric} of each build, the oldest first">
      ${grid}
      ${trace("baseline")}${trace("candidate")}
      ${points.map(({ evaluation, row }, at) => {
        const [name, { tone, word }] = [
          buildName(evaluation.candidate?.deployment),
          standingOf({ evaluation, row }),
        ];
        const open = () => location.assign(link(`evaluations/${evaluation.id}`));
        return svg`<svg class="point" x=${x(at)} y=${y(row.candidate ?? 0)} @click=${open}>
            <title>${name}: ${row.words?.candidate}, ${word}</title>${mark(tone)}
          </svg>
          ${at % every ? nothing : svg`<text x=${x(at)} y=${LABEL_Y} text-anchor="middle">${name.slice(0, 14)}</text>`}`;
      })}
    </svg>
    <p class="legend">
      ${[...Object.values(VERDICTS), UNCHECKED].map(
        ({ tone, word }) =>
          html`<span><svg class="key" viewBox="-12 -8 24 16" aria-hidden="true">${mark(tone)}</svg>${word}</span>`,
      )}
      <span><svg class="key" aria-hidden="true"><line class="trace-baseline" x2="24" y1="8" y2="8" /></svg>Main</span>
    </p>`;
}

/** A vertical scale that holds the values and the limits, and its lines and labels. */
export function scale(values: number[], bounds: { min?: number; max?: number }) {
  const limits = (["min", "max"] as const).flatMap((name) =>
    bounds[name] === undefined ? [] : [{ name, value: bounds[name] }],
  );
  const ticks = ticksOver([...values, ...limits.map(({ value }) => value)]);
  const [low = 0, high = 1] = [ticks[0], ticks.at(-1)];
  const y = (value: number) => BOTTOM - ((value - low) / (high - low)) * (BOTTOM - TOP);
  const grid = [
    ticks.map(
      (tick) => svg`<line class="axis" x2="100%" y1=${y(tick)} y2=${y(tick)}/>
        <text x="-8" y=${y(tick) + 4} text-anchor="end">${limit(tick)}</text>`,
    ),
    limits.map(
      ({ name, value }) => svg`<line class="bound" x2="100%" y1=${y(value)} y2=${y(value)}/>
        <text x="100%" y=${y(value) + 14} text-anchor="end">${name} ${limit(value)}</text>`,
    ),
  ];
  return { y, grid };
}

function mark(tone: Tone) {
  return svg`<path class="mark ${tone}" d=${MARKS[tone] ?? ""}/>`;
}

/** Round numbers from below the least value to above the greatest. */
function ticksOver(values: number[]): number[] {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = (most - least || Math.abs(most) || 1) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((size) => size * unit >= rough) ?? 10);
  const first = Math.floor(least / step + 1e-9);
  const length = Math.max(2, Math.ceil(most / step - 1e-9) - first + 1);
  return Array.from({ length }, (_, at) => (first + at) * step);
}
