"""The operator: one for the whole cluster. It reads no Instance's config, only Sandbox and Repo resources."""
