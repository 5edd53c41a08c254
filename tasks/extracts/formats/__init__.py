"""One module for each kind of file. Each turns a file into a `Grid` of the columns that were asked for."""
