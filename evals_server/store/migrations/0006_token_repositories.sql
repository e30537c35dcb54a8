-- The repositories that a token may name, as a JSON list of patterns.
ALTER TABLE tokens ADD COLUMN repositories TEXT NOT NULL DEFAULT '[]';
