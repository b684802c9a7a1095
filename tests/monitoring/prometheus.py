"""Asking a Prometheus on loopback."""

import json
import urllib.error
import urllib.parse
import urllib.request

# A proxy in the environment must not come between a test and its own server.
open_url = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def ask(address, path, **parameters):
    """The data of an answer, or None while the server is starting. A bad query fails the test."""
    url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
    try:
        with open_url(url, timeout=30) as response:
            return json.load(response)["data"]
    except urllib.error.HTTPError as error:
        assert error.code == 503, (parameters, error.read())  # noqa: PT017
    except urllib.error.URLError:
        pass
    return None


def series(address, expression):
    """The labels and the value of each result, now."""
    results = (ask(address, "query", query=expression) or {}).get("result", ())
    return [(result["metric"], float(result["value"][1])) for result in results]
