"""`admit setup`: the monitoring folder, and the user units that start a lab's services at boot."""
