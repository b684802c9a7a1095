"""The plain data that the rest passes around: claims, requests, devices and policy. No I/O."""
