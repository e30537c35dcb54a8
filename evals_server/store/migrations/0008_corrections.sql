-- Scores that people put right. `question` and `answer` are digests, by which later jobs find `score`.
-- An entry outlives the job in which it was made, and expires once no job has used it for a while.
CREATE TABLE corrections (
    seq SERIAL_KEY,
    id TEXT NOT NULL UNIQUE,
    suite TEXT NOT NULL,
    instance TEXT NOT NULL,
    question TEXT NOT NULL,
    answer TEXT NOT NULL,
    metric TEXT NOT NULL,
    score BYTEA NOT NULL,
    personal BIGINT NOT NULL,
    used_at DOUBLE PRECISION NOT NULL,
    payload BYTEA NOT NULL
);
CREATE INDEX corrections_by_app ON corrections (suite, instance, seq);

-- What a gate found out about its answers: which failed calls were real, and which answers it doubted.
ALTER TABLE jobs ADD COLUMN findings BYTEA;

-- 1 for a gate that was not started to decide a release: a partial, a rescored or a recorded one.
ALTER TABLE jobs ADD COLUMN advisory BIGINT NOT NULL DEFAULT 0;
