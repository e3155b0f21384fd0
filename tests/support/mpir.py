"""A parallel debugger in a few lines of gdb, which knows of a job only what the MPIR interface tells it."""

import re
import subprocess

GDB = "gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"


def commands(*lines):
    return [word for line in lines for word in ("-ex", line)]


def entries(ranks, *commands_for_each):
    """Commands that print each entry of the table, and then run those others with the entry's process id."""
    lines = ['printf "size %d, state %d\\n", MPIR_proctable_size, MPIR_debug_state']
    for entry in (f"MPIR_proctable[{rank}]" for rank in range(ranks)):
        lines.append(f'printf "entry %s %s %d\\n", {entry}.host_name, {entry}.executable_name, {entry}.pid')
        lines += [f'eval "{command}", {entry}.pid' for command in commands_for_each]
    return commands(*lines)


def launch(ranks, *job):
    """Starts the job, and at the breakpoint shows each entry and its process's rank. Then the job goes on."""
    rank_of = "shell grep -az ^PMI_RANK= /proc/%d/environ | xargs -0 echo"
    return [*GDB, *commands("break MPIR_Breakpoint", "starti", "set var MPIR_being_debugged = 1", "continue"),
            *entries(ranks, rank_of), *commands("echo released\\n", "continue"), "--args", *job]


def table(output):
    return [(host, path, int(pid)) for host, path, pid in re.findall(r"^entry (\S+) (.*) (\d+)$", output, re.M)]


def stack(pid):
    return subprocess.check_output([*GDB, "-p", str(pid), *commands("backtrace")], text=True, timeout=120,
                                   stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)
