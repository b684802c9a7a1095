"""Reading what a user gives for the trials: grids, a count, a file of commands or a table."""
