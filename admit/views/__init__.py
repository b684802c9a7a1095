"""What `admit status` and `admit report` show, as data. `cli/render` prints it."""
