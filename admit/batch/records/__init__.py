"""Submitted jobs' files, and finding how a job stands from those files and from Redis."""
