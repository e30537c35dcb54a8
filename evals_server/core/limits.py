"""The stated limits on input. docs/limits.md lists them for users."""

KB = 1024
MB = 1024 * KB

SUITE_FILE_BYTES = 10 * MB
DATASET_BYTES = 256 * MB
DATASET_ROWS = 200_000
ROW_BYTES = 1 * MB
ROW_FIELDS = 500
"""Keys of a row, or columns of a table."""
TURNS = 100
"""The most turns in one conversation."""
TABLE_LINES = 5_000_000
"""Of a CSV or TSV file, empty ones too."""
NESTING = 64
YAML_NODES = 1_000_000
"""With aliases expanded."""
YAML_CHARS = 20_000_000

APP_SETTINGS_BYTES = 16 * KB
APP_DATASET_BYTES = 1 * MB
APP_DATASET_ROWS = 500

REPLY_BYTES = 16 * MB
"""Of a target or a judge, after decompression."""
STREAM_EVENTS = 200_000
"""Of one streamed reply."""
STREAM_LINES = 800_000
"""Of one streamed reply, with blank lines and comments."""

REQUEST_BYTES = 4 * MB
NAME_CHARS = 200
"""Of an id, an instance or a commit in a request."""
URL_CHARS = 4_000
SCORE_ROWS = 500
SCORE_SCORERS = 32
CONCURRENCY = 1_000
ROUNDS = 100
VARIANTS = 64
"""Of one suite, counting each combination."""
COMPARISONS = 4
"""Of variants, at once on one server."""
WATCHERS = 1_000
UNREAD_BYTES = 6 * MB
"""Of large rows that one token's streams have been handed and have not yet taken."""

ROW_RESULT_BYTES = 1_500_000
"""Two of these, with room to spare, fit in one gRPC message."""
PAGE_BYTES = 2 * MB

REASON_CHARS = 2_000
"""Of a score's reason; a longer one is cut."""
PATTERN_CHARS = 10_000
PATTERN_UNROLLED = 200_000
"""A regular expression's size with its counted repeats written out."""
JUDGED_PASSAGES = 100
"""Of one answer, for the scorers that make a judge call for each."""
ASSERTIONS = 100
"""Of one row or one suite."""
