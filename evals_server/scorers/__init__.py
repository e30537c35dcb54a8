"""Scorers turn an answer into numbers. To add one, subclass `base.Scorer` and list it in `catalog`."""
