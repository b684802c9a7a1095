"""The first guard: locked files in a folder that a host's users share, and their bells."""
