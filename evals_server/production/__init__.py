"""Production traffic: traces, users' feedback and the review queue."""
