"""What people do from outside a job: cancel, reserve, drain, set policy, check, run Redis."""
