"""The analysis plan, and the Great Expectations suites built from it."""
