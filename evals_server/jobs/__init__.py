"""Gates and runs as stored jobs: submitting, running, watching and reporting them."""
