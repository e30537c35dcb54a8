"""The clients and protocols of outside platforms."""
