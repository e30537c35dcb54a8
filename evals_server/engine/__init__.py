"""The one way from a plan to a verdict. It uses no database, no file and no environment variable."""
