"""`admit doctor --monitoring`: from the exporters, through Prometheus, to a delivered alert."""
