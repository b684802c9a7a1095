"""Where the processes of a simulated host listen."""

import ipaddress

import psutil


def listening(host):
    """Their ports, as two sets: those on loopback, and those on other addresses."""
    pids = {process.pid for process in host.processes()}
    private, public = set(), set()
    for socket in psutil.net_connections("tcp"):
        if socket.status == psutil.CONN_LISTEN and socket.pid in pids:
            is_private = ipaddress.ip_address(socket.laddr.ip).is_loopback
            (private if is_private else public).add(socket.laddr.port)
    return private, public
