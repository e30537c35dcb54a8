"""Outgoing HTTP: addresses, connections, limits and retries."""
