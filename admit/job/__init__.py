"""Running commands under a lease: one in the foreground, or many, each detached."""
