"""The record of a sweep's trials: on this host alone, or shared through Redis."""
