"""The Python API: `gate`, `run` and `compare`, which call the engine and keep its answers in memory."""
