"""Starts admit's hook, and then any other `sitecustomize`. Every version of Python parses this."""

import os
import sys

_folder = os.path.dirname(__file__)
try:
    if os.environ.get("ADMIT_CODE") and sys.hexversion >= 0x03080000:
        __import__("_admit_snapshot.start").start.start(os.environ["ADMIT_CODE"])
finally:
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
    _own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", _own)
