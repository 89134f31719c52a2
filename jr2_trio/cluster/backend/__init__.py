"""The Sandbox port on Kubernetes. It runs in the Orchestrator's pod, and never reads a pod or a Secret."""
