"""The client for MLflow's runs, traces and prompts."""
