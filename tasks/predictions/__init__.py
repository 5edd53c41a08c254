"""A file of predictions in; a verdict, tables and plots out. Nothing here needs a plan or a workspace."""
