#!/usr/bin/env python3
"""Repeats dunlin's side of docs/performance.md, on random weights in the shapes of published models.

    tools/benchmark.py [--dunlin build/dunlin] [--folder .deps/benchmark] [NAME...]

The files, 50 GB in all, are made once in that folder. llama-bench reads them too.
"""

import argparse
import subprocess
from pathlib import Path

from random_model import MODELS, write

PHI4_RUNS = (
    "-p 16,128,512,1024,2048,4096 -d 0,4096,16384",
    *(f"-p none -d 16384 --kv {kv}" for kv in ("q8_0", "q4_0", "int8", "turbo4")),
    "-p none -d 0 --temp 0.8 --top-p 0.9",
    *(f"-p 2048 -d 0 --tier {tier} --checks" for tier in ("subgroup", "baseline")),
)
RUNS = {"phi4-mini.q4_0": PHI4_RUNS}
PUBLISHED = (
    *("phi4-mini.q4_0", "phi4-mini.q4_k_m", "phi3.5-mini.q4_0", "llama3.2-1b.q4_k_m", "llama3.1-8b.q4_k_m"),
    *("qwen3.5-4b.q4_0", "gemma4-e4b.q4_0", "lfm2-1.2b.q4_0", "qwen3-30b-a3b.q4_0", "gpt-oss-20b.mxfp4"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}; default: those of the page")
    parser.add_argument("--dunlin", default="build/dunlin")
    parser.add_argument("--folder", type=Path, default=Path(".deps/benchmark"))
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"unknown model {unknown.pop()}")
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names or PUBLISHED:
        path = args.folder / f"{name}.gguf"
        if not path.exists():
            write(MODELS[name], path)
        for run in RUNS.get(name, ["-p 2048 -d 0"]):
            print(f"\n{name} {run}", flush=True)
            if subprocess.run([args.dunlin, "bench", path, *run.split()], check=False).returncode:
                raise SystemExit(1)


if __name__ == "__main__":
    main()
