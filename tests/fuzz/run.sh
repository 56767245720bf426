#!/bin/bash
# Seeds one fuzz target and runs it. An input that fails is kept in BUILD/failures, and `BUILD/NAME FILE` tries it again.
# usage: run.sh BUILD NAME [LIBFUZZER_FLAG...]
set -euo pipefail

build=$1 name=$2
shift 2
export DUNLIN_FUZZ_CORPUS=$build/${CORPORA:-corpora}/$name
log=$DUNLIN_FUZZ_CORPUS.log
mkdir -p "$DUNLIN_FUZZ_CORPUS" "$build/failures"
for script in "$(dirname "$0")"/*/"$name".py; do
  if [ -e "$script" ]; then "${PYTHON:-python3}" "$script" "$DUNLIN_FUZZ_CORPUS"; fi
done

# A small quarantine keeps the sanitizer's own memory well under the limit.
if ASAN_OPTIONS=quarantine_size_mb=32 UBSAN_OPTIONS=print_stacktrace=1 "$build/$name" -timeout=30 -rss_limit_mb=1024 \
  -malloc_limit_mb=512 -reload=0 -artifact_prefix="$build/failures/$name-" "$@" "$DUNLIN_FUZZ_CORPUS" >"$log" 2>&1; then
  echo "$name: $(grep -m1 DONE "$log")"
else
  grep -Ev '^(#[0-9]|INFO|0x|Base64|\sNEW_FUNC)' "$log" | tail -n 80 >&2
  exit 1
fi
