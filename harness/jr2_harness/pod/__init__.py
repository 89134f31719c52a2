"""The small programs that only a Kubernetes pod needs."""
