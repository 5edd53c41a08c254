"""The steps of a run, which each take values and return one. `tasks.steps` declares them to Prefect."""
