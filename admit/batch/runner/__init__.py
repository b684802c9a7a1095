"""The runner: the one process that holds a spool's queued jobs, and starts them."""
