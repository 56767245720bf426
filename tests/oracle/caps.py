"""Runs a probe under caps on processor time and memory, which the load on the machine does not affect."""

import json
import subprocess


def capped(command, data, seconds=20, megabytes=1024):
    """The lines of JSON that the command prints."""
    limits = ["prlimit", f"--cpu={seconds}", f"--data={megabytes << 20}", "--core=0"]
    done = subprocess.run([*limits, *command], input=data, capture_output=True, check=False)
    assert done.returncode == 0, (done.returncode, done.stderr[-2000:].decode(errors="replace"))
    return [json.loads(line) for line in done.stdout.splitlines()]
