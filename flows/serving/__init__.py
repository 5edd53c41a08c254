"""Prefect's server, worker and deployments, for one workspace."""
