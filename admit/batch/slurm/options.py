"""Reading the options of sbatch and srun as those programs do. Nothing here gives them meaning."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from admit.errors import BadRequest
from admit.util.text import quoted

Options = dict[str, str]
"""By long name. The last of a name wins, and a switch has an empty value."""

# Each is NAME or LETTER/NAME, with = after it if it needs a value.
_OF_BOTH = """
    A/account= acctg-freq= bb= bbf= b/begin= D/chdir= cluster-constraint= M/clusters= comment=
    C/constraint= container= container-id= contiguous S/core-spec= cores-per-socket= cpu-freq=
    cpus-per-gpu= c/cpus-per-task= deadline= delay-boot= d/dependency= m/distribution= e/error=
    x/exclude= exclusive export= extra= B/extra-node-info= gid= gpu-bind= gpu-freq= G/gpus=
    gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= hint= H/hold i/input=
    J/job-name= L/licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu=
    mem-per-gpu= mincpus= network= nice k/no-kill F/nodefile= w/nodelist= N/nodes= n/ntasks=
    ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= oom-kill-step open-mode=
    o/output= O/overcommit s/oversubscribe p/partition= power= prefer= priority= profile propagate
    q/qos= Q/quiet reboot reservation= resv-ports segment= signal= sockets-per-node= spread-job
    switches= test-only thread-spec= threads-per-core= t/time= time-min= tmp= tres-bind=
    tres-per-task= uid= use-min-nodes v/verbose wckey=
"""
_OF_SBATCH = """
    a/array= batch= export-file= get-user-env ignore-pbs kill-on-invalid-dep= no-requeue parsable
    requeue stepmgr W/wait wait-all-nodes= wrap=
"""
_OF_SRUN = """
    accel-bind= bcast bcast-exclude= compress cpu-bind= X/disable-status epilog= exact h/help
    I/immediate jobid= K/kill-on-bad-exit l/label mpi= msg-timeout= multi-prog overlap
    E/preserve-env prolog= pty quit-on-interrupt r/relative= send-libs slurmd-debug= task-epilog=
    task-prolog= T/threads= u/unbuffered V/version W/wait= x11
"""
_OLDER_NAMES = {
    "workdir": "chdir",
    "tasks": "ntasks",
    "tasks-per-node": "ntasks-per-node",
    "cluster": "clusters",
    "share": "oversubscribe",
}


class Syntax(NamedTuple):
    program: str
    needs_value: dict[str, bool]
    by_letter: dict[str, str]

    @staticmethod
    def of(program: str, table: str) -> "Syntax":
        rows = re.findall(r"(?:(\w)/)?([\w-]+)(=?)", table)
        letters = {letter: name for letter, name, _ in rows if letter}
        return Syntax(program, {name: bool(sign) for _, name, sign in rows}, letters)

    def parse(self, words: Sequence[str]) -> tuple[Options, list[str]]:
        """The options that the words begin with, and the words after those."""
        options, left = Options(), list(words)
        while left and re.match("-.", left[0]) and (word := left.pop(0)) != "--":
            if word.startswith("--"):
                typed, sign, joined = word[2:].partition("=")
                name, value = self._long(typed), joined if sign else None
            else:
                name, value = self._short(word[1]), word[2:] or None
                if value and value[0].isalpha() and not self.needs_value[name]:  # as in `-ul`
                    left.insert(0, f"-{value}")
                    value = None
            if value is None and self.needs_value[name]:
                if not left:
                    raise BadRequest(f"--{name} has no value", f"write --{name}=VALUE")
                value = left.pop(0)
            options[name] = value or ""
        return options, left

    def _long(self, typed: str) -> str:
        """An option's name, from that or from any beginning that no other has."""
        name = _OLDER_NAMES.get(typed, typed.replace("_", "-"))
        begun = [known for known in self.needs_value if known.startswith(name)]
        if name in begun or len(begun) == 1:
            return name if name in begun else begun[0]
        import difflib

        close = begun[:3] or difflib.get_close_matches(name.lower(), self.needs_value, 1, 0.75)
        raise self._unknown(f"--{typed}", [f"--{known}" for known in close])

    def _short(self, letter: str) -> str:
        if letter not in self.by_letter:
            raise self._unknown(f"-{letter}", [])
        return self.by_letter[letter]

    def _unknown(self, flag: str, close: Sequence[str]) -> BadRequest:
        fix = f"did you mean {' or '.join(close)}?" if close else "take it out"
        return BadRequest(
            f"{quoted(flag)} is not an option of {self.program} that admit knows", fix
        )


SBATCH, SRUN = Syntax.of("sbatch", _OF_BOTH + _OF_SBATCH), Syntax.of("srun", _OF_BOTH + _OF_SRUN)


def stored(options: Options) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in options.items())


def restored(texts: Iterable[str]) -> Options:
    return {name: value for name, _, value in (text.partition("=") for text in texts)}


def whole_number(options: Options, name: str) -> int | None:
    """An option's number, or the first of its range. None if it is not given."""
    if name not in options:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,9})(-[0-9]+)?", options[name])):
        raise BadRequest(f"--{name}: {quoted(options[name])} is not a number", "write one like 1")
    return int(match[1])
