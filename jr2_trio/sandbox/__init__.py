"""The Sandbox port, its local back end and the Repo cache."""
