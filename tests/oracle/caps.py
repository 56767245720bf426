"""Runs a program under caps on processor time and memory, which the load on the machine does not affect."""

import json
import subprocess


def caps(seconds, megabytes):
    """The words that go before a command. Lavapipe gets no threads, since their stacks would count."""
    return ["env", "LP_NUM_THREADS=0", "prlimit", f"--cpu={seconds}", f"--data={megabytes << 20}", "--core=0"]


def capped(command, data, seconds=20, megabytes=1024):
    """The lines of JSON that the command prints."""
    done = subprocess.run([*caps(seconds, megabytes), *command], input=data, capture_output=True, check=False)
    assert done.returncode == 0, (done.returncode, done.stderr[-2000:].decode(errors="replace"))
    return [json.loads(line) for line in done.stdout.splitlines()]
