"""The steps of a run, as plain functions. `flows.order` puts them in order."""
