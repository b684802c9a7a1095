# One line for each GPU host. Prometheus notices a change without a restart.
# Add no label named `host`: the exporters set it.
- targets:
    # - node1:19400
    # - node2:19400
