"""`warm_client.py SOCKET ADMIT ARGUMENT...` has `warm.py` fork that command, and ends with it."""

import json
import os
import socket
import sys

_, address, *words = sys.argv
if os.environ.keys() & {"PYTHONPATH", "LC_ALL"}:  # only a new interpreter would heed those
    os.execv(words[0], words)
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as channel:
    channel.connect(address)
    order = json.dumps([words, dict(os.environ), os.getcwd(), None])
    socket.send_fds(channel, [order.encode()], [0, 1, 2])
    channel.recv(20)
    sys.exit(int(channel.recv(20)))
