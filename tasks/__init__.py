"""The work on files, and the thin Prefect tasks over it."""
