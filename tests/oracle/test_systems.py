"""Our sources for Windows and macOS. Zig's C compiler brings the headers of both."""

import json
import os
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ziglang
from package_kit import ROOT, slow
from runners import run

ZIG = [Path(ziglang.__file__).parent / "zig", "cc", "-target"]
WINDOWS, MACOS = "x86_64-windows-gnu", "aarch64-macos"
ISO_C = "assert ctype errno float inttypes limits math stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib string time"
ON_ALL_THREE = "pthread strings"
LIBRARIES = "curl histedit microhttpd openssl pb_decode pcre2 utf8proc webgpu yyjson"


def test_only_one_file_calls_the_system():
    known = set(f"{ISO_C} {ON_ALL_THREE} {LIBRARIES}".split())
    files = [file for folder in ("src", "app", "include") for file in (ROOT / folder).rglob("*.[ch]")]
    callers = {file for file in files if set(re.findall(r"#include <(\w+)", file.read_text())) - known}
    assert callers == {ROOT / "src/os/os.c"}


@pytest.mark.parametrize("target", [WINDOWS, MACOS])
def test_the_sources_compile(build, tmp_path, target):
    """With the build's own warnings and definitions. The other libraries' headers are this system's."""
    found = set(re.findall(r"(?m)^DUNLIN_\w+_INCLUDE:PATH=(.*)", (build / "CMakeCache.txt").read_text()))
    commands = json.loads((build / "compile_commands.json").read_text())
    ours = [c for c in commands if any(Path(c["file"]).is_relative_to(ROOT / f) for f in ("src", "app", "examples"))]

    def compile_one(index):
        flags = [word for word in shlex.split(ours[index]["command"]) if word.startswith(("-D", "-I", "-W", "-std"))]
        flags += [f"-idirafter{folder}" for folder in found]
        run(
            *ZIG,
            target,
            *flags,
            "-Werror",
            "-Wno-unused-command-line-argument",
            "-g0",
            "-fno-sanitize=all",
            "-c",
            ours[index]["file"],
            "-o",
            tmp_path / f"{index}.o",
        )

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert len(list(pool.map(compile_one, range(len(ours))))) > 100


@slow
def test_the_calls_of_windows_under_wine(tmp_path):
    prefix, program, name = ROOT / ".deps/wine", tmp_path / "calls.exe", "é€😀"
    sources = ["tests/oracle/windows_calls.c", *ROOT.glob("src/os/*.c"), *ROOT.glob("src/base/*.c")]
    includes = [f"-I{ROOT / folder}" for folder in ("include", "src")]
    run(*ZIG, WINDOWS, *includes, *(ROOT / source for source in sources), "-lbcrypt", "-lws2_32", "-o", program)
    if not (prefix / "usr/lib/wine/wine64").exists():
        run(ROOT / "tools/setup-web.sh", prefix, "wine64")
        (prefix / "usr/lib/wine/wineserver64").replace(
            prefix / "usr/lib/wine/wineserver"
        )  # a script that looks in /usr
    environment = os.environ | {
        "LD_LIBRARY_PATH": f"{prefix}/usr/lib/x86_64-linux-gnu",
        "WINEPATH": f"Z:{prefix}/usr/x86_64-w64-mingw32/lib",  # zlib
        "WINEPREFIX": f"{tmp_path}/wine",
        "WINEDLLOVERRIDES": "mscoree,mshtml=",  # or it offers to download them
        "LC_ALL": "C.UTF-8",
        "DUNLIN_PLACE": f"~/{name}",
    }
    command = [prefix / "usr/lib/wine/wine64", program, name]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False, timeout=600)
    assert (done.returncode, done.stdout.decode()) == (0, f"{name}\n"), done.stderr[-2000:]
