-- Traces that arrived over OTLP. `sender` is the instance that the sending app or its token named, or ''.
-- `version` rises with each change, so that a score is stored only for the spans that it was made from.
-- Without `due_at`, there is nothing left to do. `digest` identifies the answer that was last scored.
CREATE TABLE received_traces (
    trace_id TEXT NOT NULL,
    sender TEXT NOT NULL,
    version BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    has_root BIGINT NOT NULL,
    received_at DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION,
    attempts BIGINT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (trace_id, sender)
);
CREATE INDEX received_traces_due ON received_traces (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX received_traces_by_age ON received_traces (received_at);

CREATE TABLE received_spans (
    trace_id TEXT NOT NULL,
    sender TEXT NOT NULL,
    span_id TEXT NOT NULL,
    payload BYTEA NOT NULL,
    PRIMARY KEY (trace_id, sender, span_id)
);

-- The latest scores of each trace. `origin` tells apart traces that share an id.
CREATE TABLE scored_traces (
    trace_id TEXT NOT NULL,
    origin TEXT NOT NULL,
    suite TEXT NOT NULL,
    instance TEXT NOT NULL,
    started_ms BIGINT NOT NULL,
    flagged BIGINT NOT NULL,
    scored_at DOUBLE PRECISION NOT NULL,
    payload BYTEA NOT NULL,
    PRIMARY KEY (trace_id, origin)
);
CREATE INDEX scored_traces_by_start ON scored_traces (started_ms);
CREATE INDEX scored_traces_by_age ON scored_traces (scored_at);

-- Those scores, summed for each minute since 1970. They hold no text, and outlive the traces.
CREATE TABLE online_totals (
    minute BIGINT NOT NULL,
    suite TEXT NOT NULL,
    instance TEXT NOT NULL,
    metric TEXT NOT NULL,
    total DOUBLE PRECISION NOT NULL,
    scored BIGINT NOT NULL,
    errored BIGINT NOT NULL,
    outside BIGINT NOT NULL,
    PRIMARY KEY (minute, suite, instance, metric)
);
