"""The wire formats that targets and judges share."""
