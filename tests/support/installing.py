"""Installing admit with pip, into an environment of its own."""

import subprocess
import sys
import sysconfig


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, arguments)], check=True)


class Environment:
    """With `borrow`, it finds admit's dependencies in the tests' environment, and not admit."""

    def __init__(self, folder, borrow=False):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.programs, self._options = folder / "bin", ["--no-deps"] * borrow
        (self.packages,) = folder.glob("lib/python*/site-packages")
        if borrow:
            (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def install(self, target):
        """Install it, in place of any admit that is there."""
        options = "--no-compile", "--force-reinstall", *self._options
        pip("--python", self.programs / "python", "install", *options, target)
