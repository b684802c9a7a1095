"""A wall clock that a test can step, for the processes that have its `variables`."""

import struct
import subprocess
import time
from pathlib import Path


class SteppedClock:
    def __init__(self, folder):
        self._path, library = folder / "clock", folder / "stepped_clock.so"
        self._path.write_bytes(struct.pack("qq", 0, int(time.time()) - 1))
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        self.variables = {"LD_PRELOAD": str(library), "TEST_CLOCK": str(self._path)}

    def set_off_by(self, seconds):
        with self._path.open("r+b") as file:
            file.write(struct.pack("q", seconds))
