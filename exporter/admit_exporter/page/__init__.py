"""The read-only page: its files in `static/`, and the status that it draws."""
