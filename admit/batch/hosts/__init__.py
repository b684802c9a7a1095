"""Getting a job queued on a host, here or by SSH, and keeping that host's runner alive."""
