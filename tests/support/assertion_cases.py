"""Assertions with answers that pass and fail them. Ours and promptfoo's are both held to this table."""

CITY = {"type": "object", "required": ["city"], "properties": {"city": {"type": "string"}}}
OSLO, BERGEN = {"type": "contains", "value": "Oslo"}, {"type": "contains", "value": "Bergen"}
TAGS = {"city": "Oslo"}

# An answer is its text, or a mapping that also gives its latency or cost. The judge's grade follows "grade ".
CASES = [
    ({"type": "equals", "value": "Oslo"}, ["Oslo"], ["oslo", "Oslo ", "Oslo."]),
    ({"type": "equals", "value": 42}, ["42"], ["42.0"]),
    (
        {"type": "equals", "value": {"a": 1, "b": [True]}},
        ['{"b":[true],"a":1.0}'],
        ['{"a":1,"b":[1]}', "{a}"],
    ),
    (OSLO, ["In Oslo", "Oslofjord"], ["in oslo"]),
    ({"type": "contains", "value": 5}, ["-5", "15"], ["five"]),
    ({"type": "contains", "value": "in {{ city }}"}, ["It is in Oslo"], ["It is in {{ city }}"]),
    ({"type": "icontains", "value": "Straße"}, ["STRAßE"], ["STRASSE"]),
    ({"type": "contains-any", "value": ["Oslo", 7]}, ["Oslo", "7"], ["oslo"]),
    ({"type": "contains-any", "value": 'Oslo, "Paris, Texas"'}, ["Oslo", "Paris, Texas"], ["Paris"]),
    ({"type": "contains-all", "value": ["Oslo", "Bergen"]}, ["Bergen, Oslo"], ["Oslo", "oslo bergen"]),
    ({"type": "icontains-any", "value": ["Oslo", "Bergen"]}, ["BERGEN"], ["Paris"]),
    ({"type": "icontains-all", "value": "Oslo,Bergen"}, ["oslo bergen"], ["oslo"]),
    ({"type": "starts-with", "value": "Yes"}, ["Yes.", "Yesterday"], ["yes", " Yes"]),
    ({"type": "regex", "value": r"^\d{4}$"}, ["2025"], ["2025\n", "٢٠٢٥", "in 2025"]),
    ({"type": "regex", "value": r"^\w+\s[$.]$"}, ["cafe\xa0$"], ["café $"]),
    ({"type": "regex", "value": r"(?<a>x).\k<a>[^]"}, ["x-x\n"], ["x\rx!"]),
    ({"type": "is-json"}, [' {"a": 1} ', "7", "null"], ["{a: 1}", "NaN", '```json\n{"a": 1}\n```']),
    ({"type": "is-json", "value": CITY}, ['{"city": "Oslo"}'], ['{"city": 7}', "Oslo"]),
    ({"type": "is-json", "value": {"type": "string", "format": "date"}}, ['"2025-03-15"'], ['"Tuesday"']),
    ({"type": "contains-json"}, ['Here: {"a": {"b": 1}}.', "```json\n{}\n```"], ["None", "[1, 2]"]),
    (
        {"type": "contains-json", "value": CITY},
        ['{"a": 1} {"city": "Oslo"}'],
        ['{"a": {"city": "Oslo"}}', "No"],
    ),
    ({"type": "levenshtein", "value": "kitten", "threshold": 2}, ["sitten", "sittin"], ["sitting"]),
    ({"type": "levenshtein", "value": "kitten"}, ["k"], ["xxxxxx"]),
    ({"type": "word-count", "value": 2}, [" a\nb "], ["a", "a - b"]),
    ({"type": "word-count", "value": {"min": 2, "max": 3}}, ["a b", "a b c"], ["a", "a b c d"]),
    ({"type": "word-count", "value": {"max": 1}}, ["a"], ["a b"]),
    ({"type": "latency", "threshold": 500}, [{"latency_ms": 500}], [{"latency_ms": 501}]),
    ({"type": "cost", "threshold": 0.01}, [{"cost_usd": 0.01}, {"cost_usd": 0}], [{"cost_usd": 0.011}]),
    ({"type": "llm-rubric", "value": "Is polite"}, ["grade 1", "grade 0.6"], ["grade 0"]),
    ({"type": "llm-rubric", "value": "Is polite", "threshold": 0.8}, ["grade 0.8"], ["grade 0.7"]),
]
CASES += [(one | {"type": f"not-{one['type']}"}, failing, passing) for one, passing, failing in CASES]

# Whole rows: their `assert` and `threshold`, with answers that pass and fail.
ROWS = [({"assert": [one]}, passing, failing) for one, passing, failing in CASES] + [
    ({"assert": [OSLO, BERGEN]}, ["Oslo Bergen"], ["Oslo"]),
    ({"assert": [OSLO, BERGEN | {"weight": 0}]}, ["Oslo"], ["Bergen"]),
    ({"assert": [OSLO | {"weight": 9}, BERGEN]}, ["Oslo Bergen"], ["Oslo"]),
    ({"assert": [OSLO | {"weight": 3}, BERGEN], "threshold": 0.75}, ["Oslo"], ["Bergen"]),
    (
        {"assert": [OSLO, {"type": "llm-rubric", "value": "Is polite"}], "threshold": 0.7},
        ["Oslo grade 0.4"],
        ["Oslo grade 0.3", "grade 1"],
    ),
    ({"assert": [{"type": "assert-set", "threshold": 0.5, "assert": [OSLO, BERGEN]}]}, ["Bergen"], ["Paris"]),
    ({"assert": [{"type": "assert-set", "assert": [OSLO, BERGEN]}]}, ["Oslo Bergen"], ["Bergen"]),
    ({"assert": [{"type": "not-cost", "threshold": 1}]}, [], ["no cost is known"]),
    ({"assert": [{"type": "cost", "threshold": 1}]}, [], ["no cost is known"]),
]
