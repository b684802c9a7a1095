"""What runs inside each Python of a job, and leads its reads of changed code to the snapshot.

This folder is copied beside the snapshots as the package `_admit_snapshot`, and `sitecustomize`
starts it. So it must run on Python 3.8, and import nothing but the standard library, and of that
only what Python has loaded anyway.
"""
