"""What the commands for submitted jobs do: submit, jobs, logs, wait, cancel, update and retry."""
