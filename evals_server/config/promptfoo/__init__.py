"""The import of promptfoo configs, which starts in `importer`."""
