"""The fault suite: a storm with its judge, focused tests, and the proof that both can fail."""
