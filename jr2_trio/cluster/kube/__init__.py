"""A small Kubernetes client on Trio, so that every call and watch can be cancelled."""
