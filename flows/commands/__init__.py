"""The commands. Each imports its libraries when called, so that `--help` stays quick."""
