-- Every answer that a job got, with its scores. `side` is the role of the run that it belongs to.
-- An answer stops counting when it is replaced or thrown away, and one that only checks another never counts.
-- The payload is the answer's event. `sequence` is its place in the job's event log, if it was sent there.
CREATE TABLE answers (
    job BIGINT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    side BIGINT NOT NULL,
    row_id TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    position BIGINT NOT NULL,
    round BIGINT NOT NULL,
    counts BIGINT NOT NULL,
    sequence BIGINT,
    payload BYTEA NOT NULL,
    PRIMARY KEY (job, side, row_id, attempt)
);
CREATE INDEX answers_in_order ON answers (job, side, position, round, attempt);
CREATE INDEX answers_by_sequence ON answers (job, sequence);

-- This statement stands for a step in Python, since a row's id is inside its event.
MOVE_ANSWERS;
DELETE FROM events WHERE role IS NOT NULL;
DROP INDEX results;
ALTER TABLE events DROP COLUMN role;
ALTER TABLE events DROP COLUMN position;
ALTER TABLE events DROP COLUMN round;

-- Main's answers that other gates may reuse, by what main was and by the row that it was sent.
DROP TABLE main_rounds;
CREATE TABLE main_answers (
    seq SERIAL_KEY,
    reuse_key TEXT NOT NULL,
    row_digest TEXT NOT NULL,
    job BIGINT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    row_id TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    asked_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX main_answers_by_key ON main_answers (reuse_key, seq);
CREATE INDEX main_answers_by_job ON main_answers (job);

-- A fingerprint of what was asked for, to tell a repeated request from another one with the same id.
ALTER TABLE jobs ADD COLUMN request_digest TEXT NOT NULL DEFAULT '';
