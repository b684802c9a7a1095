"""What to tell someone who types one of Slurm's commands or flags to admit."""

from collections.abc import Collection

FOR_COMMANDS = {
    "sbatch": "`admit submit SCRIPT` queues a script, and reads its #SBATCH lines",
    "srun": "`admit run -- COMMAND` runs a job in this terminal",
    "salloc": "`admit reserve` holds GPUs for you",
    "squeue": "`admit jobs` lists your jobs, and `admit status --all` everyone's",
    "sinfo": "`admit status --all` shows every machine",
    "scancel": "`admit cancel ID` ends a job",
    "scontrol": "`admit jobs ID` shows a job, `admit update` changes it, `admit retry` repeats it",
    "sacct": "`admit jobs` lists your past jobs too, and `admit report --leases` everyone's",
    **dict.fromkeys(("seff", "sstat"), "`admit jobs ID` shows what a job has used"),
    "sreport": "`admit report` adds up GPU hours",
    "sshare": "`admit policy show` has everyone's recent use",
}

# Slurm's flags; the flag or argument that a command must have for the hint to be true; the hint.
_FOR_FLAGS = (
    (
        "--gres --gpus -G --gpus-per-node --gpus-per-task",
        "-n",
        "-n is the number of GPUs, and --model their kind",
    ),
    (
        "--mem --mem-per-cpu --mem-per-gpu",
        "-n",
        "that is the host's RAM, which admit does not share out, so leave it out",
    ),
    (
        "--cpus-per-task -c --cpus-per-gpu --mincpus",
        "-n",
        "admit does not share out cores, so leave it out",
    ),
    ("--nodes -N", "-n", "a job runs on one host, so leave it out"),
    ("--ntasks --ntasks-per-node", "-n", "a job is one task, and -n is its number of GPUs"),
    ("--time -t", "--for", "--for is how long, with a unit, as in 90m"),
    ("--time -t", "--time-limit", "--time-limit ends it after a time with a unit, as in 90m"),
    ("--job-name -J", "--name", "--name names it"),
    ("--account -A", "--project", "--project says what its hours are for"),
    ("--output -o", "--log", "--log names its log, and takes %j and %x"),
    ("--error -e", "--log", "--log takes stderr too, unless the script has #SBATCH --error"),
    ("--constraint -C", "--model", "--model and --min-mem choose the kind of GPU"),
    ("--partition -p", "--on", "there are no partitions, but --on chooses hosts"),
    ("--nodelist -w", "--on", "--on chooses hosts"),
    ("--qos --nice", "--priority", "--priority sets its place in the queue"),
    ("--mail-type --mail-user", "--retries", "the setting on_end runs a command when it ends"),
    ("--chdir -D", "command", "it runs in this folder, so cd first"),
    ("--export", "command", "it has this environment, so put NAME=VALUE before `admit`"),
    ("--exclusive", "-n", "its GPUs are its alone, and -n all asks for every one"),
    ("--wait -W", "--follow", "--follow waits for it, and shows its output"),
    ("--parsable", "--log", "it prints nothing but the id anyway, so leave it out"),
    ("--wrap", "--log", "write -- sh -c 'COMMAND'"),
    ("--pty", "--port", "the job has this terminal anyway, so leave it out"),
    ("--requeue", "--retries", "--retries N runs it again if it fails or is lost"),
    ("-a", "--array", "write --array"),
    ("-d", "--dependency", "write --dependency"),
    ("--dependency -d", "--after", "--after ID waits for a job to succeed"),
    ("--array -a", "command", "`admit submit --array` and `admit sweep --count` run many"),
    ("--me", "--mine", "write --mine"),
    ("--me -u --user", "--failed", "it is about your own jobs anyway"),
    ("-u", "--user", "write --user"),
)


def hint_for(flag: str, known: Collection[str]) -> str | None:
    """For a flag that a command lacks, given the flags and arguments that it has."""
    rows = (row for row in _FOR_FLAGS if flag in row[0].split() and row[1] in known)
    return next((hint for _, _, hint in rows), None)
