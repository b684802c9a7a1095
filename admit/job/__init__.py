"""Running one command under a lease, and ending it."""
