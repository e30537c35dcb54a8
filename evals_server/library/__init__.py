"""The Python API: `gate`, `run` and `compare`, which give the engine a plan and keep its answers in memory."""
