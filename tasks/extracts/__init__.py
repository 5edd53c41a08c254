"""Read, clean and gate extracts. Only `tasks.extracts.gate` loads Great Expectations."""
