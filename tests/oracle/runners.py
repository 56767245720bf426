"""The programs that the tests run, and what they take and give: dunlin, its model probe, and Debian's llama.cpp."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
ARGUMENT, FORMAT, UNSUPPORTED, IO, MEMORY, GPU = 1, 3, 4, 5, 6, 7  # dunlin_status
TIERS = ("matrix", "subgroup", "baseline")
CHUNKS = (None, 13, 1)  # the default, steps that end within a tile, and decode
KV_TYPES = ("f16", "q8_0", "q4_0", "int8", "turbo4")
GGML_TYPES = {"f16": 1, "q4_0": 2, "q8_0": 8}
FULL = os.environ.get("DUNLIN_TEST_FULL") == "1"


def attempt(*command, **options):
    return subprocess.run(
        [str(word) for word in command], check=False, capture_output=True, errors="replace", **options
    )


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def _rows(count, write):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder) / "logits")
        return np.fromfile(Path(folder) / "logits", "<f4").reshape(count, -1)


def dunlin_logits(build, model, ids, *options):
    command = [build / "dunlin", "eval", model, "--ids", ",".join(map(str, ids)), *options]
    return _rows(len(ids), lambda file: run(*command, "--logits", file))


class Probe:
    """tests/probes/native/model.c, in the given environment."""

    def __init__(self, build, env=None):
        self.program, self.env = build / "tests" / "model_probe", env

    def open(self, *arguments):
        return json.loads(run(self.program, *arguments, env=self.env).stdout)

    def pull(self, name):
        """The local path, and the (done, total, file) of each report of progress."""
        done = run(self.program, "--pull", name, env=self.env)
        reports = [line.split(" ", 3)[1:] for line in done.stderr.splitlines()]
        return Path(done.stdout.rstrip("\n")), [(int(have), int(total), file) for have, total, file in reports]

    def refuses(self, *arguments, status, says):
        done = attempt(self.program, *arguments, env=self.env)
        lines = [line for line in done.stderr.splitlines() if not line.startswith("progress ")]
        assert done.returncode == 1 and len(lines) == 1, done.stderr
        assert lines[0].startswith(f"error {status}: ") and says in lines[0], lines[0]


def _with_libraries(libraries, *command):
    """Runs a program of Debian's llama.cpp, which needs the C library that it came with."""
    loader = next(libraries.glob("ld-linux-*.so.?"))
    return run(loader, "--library-path", f"{libraries}:{libraries}/llama", *command)


def llama_logits(program, libraries, backends, model, ids, chunk=None, kv="f16", says=""):
    """Runs llama_logits.c, whose log must hold `says`."""

    def write(file):
        done = _with_libraries(libraries, program, backends, model, file, chunk or len(ids), GGML_TYPES[kv], *ids)
        assert says in done.stderr, f"llama.cpp did not say {says!r}: {done.stderr[-3000:]}"

    return _rows(len(ids), write)


class LlamaCpp:
    """Unpacks llama.cpp into `prefix` on first use, with its CPU backend alone."""

    def __init__(self, prefix):
        self.prefix, source = prefix, HERE / "llama_logits.c"
        self.program = prefix / source.stem
        if not self.program.exists():
            run(ROOT / "tools/setup-deps.sh", prefix, "llama.cpp-tools", "libllama-dev", "libc6-dev")
        self.libraries = libraries = (prefix / "usr/lib/lib").resolve()
        if not self.program.exists() or self.program.stat().st_mtime < source.stat().st_mtime:
            search = [f"--sysroot={prefix}", f"-B{libraries}", f"-L{libraries}", f"-Wl,-rpath-link,{libraries}"]
            scratch = self.program.with_suffix(f".{os.getpid()}")  # other workers may be here too
            run(os.environ.get("CC", "cc"), *search, source, "-lllama", "-lggml", "-o", scratch)
            scratch.replace(self.program)

    def logits(self, model, ids, chunk=None, kv="f16"):
        backends = next(self.libraries.glob("ggml/*/libggml-cpu*")).parent
        return llama_logits(self.program, self.libraries, backends, model, ids, chunk, kv)

    def quantize(self, source, target, kind):
        _with_libraries(self.libraries, self.prefix / "usr/bin/llama-quantize", source, target, kind)
