"""The workspace on disk: immutable files, and the chain of records that gives them effect."""
