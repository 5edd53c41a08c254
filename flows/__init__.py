"""The order of the steps, serving, and the command line."""
