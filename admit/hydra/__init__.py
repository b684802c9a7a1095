"""The Hydra launcher's work.

In the multirun's process, `multirun` dispatches each `batch` of jobs, and `handover` writes down
each job. In a job's process, `restart` runs the user's `program` again to find the task function,
and `job` runs it. Where there is no program to restart, `pickled` unpickles the task.
"""
