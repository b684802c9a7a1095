"""`admit demo`: a lab made of the real commands and servers, on simulated GPUs."""
