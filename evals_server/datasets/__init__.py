"""The formats of datasets, their fields, and where they are kept."""
