"""This host: its handles on the three guards, keeping them in step, and who may do what."""
