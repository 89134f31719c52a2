"""The same Instance on Kubernetes.

kube/       talking to the API server
images/     building, delivering and sweeping images
converge/   `jr2 up`, `jr2 build` and `jr2 down`, which run on the user's machine
backend/    the Sandbox port, which runs in the Orchestrator's pod
operator/   turns Sandbox resources into pods; one for the whole cluster
cache/      keeps the Repo caches; one on each node
"""
