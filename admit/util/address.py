"""The addresses on which admit's servers listen."""


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith(("127.", "localhost."))
