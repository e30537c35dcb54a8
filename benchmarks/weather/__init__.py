"""Measures false passes, false blocks and extra calls on bad days, through a running `evals serve`."""
