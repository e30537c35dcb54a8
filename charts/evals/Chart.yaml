apiVersion: v2
name: evals
description: A release gate for LLM and RAG apps
type: application
version: 0.2.0
appVersion: "0.2.0"
# The first release in which gRPC probes are stable.
kubeVersion: ">=1.27.0-0"
