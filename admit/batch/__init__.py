"""Submitted jobs: their files, the runner that starts them, and the hand-over by SSH."""
