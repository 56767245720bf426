#!/bin/bash
# Unpacks what the web build needs from Debian into a private folder, and changes nothing outside it.
#   setup-web.sh FOLDER sources      yyjson, PCRE2 and utf8proc, in the native build's versions where Debian has them
#   setup-web.sh FOLDER PACKAGE...   these packages of this system's release, with the dependencies that it lacks
set -euo pipefail

mkdir -p "${1:?usage: setup-web.sh FOLDER sources|PACKAGE...}"
folder=$(realpath "$1")
shift
source "$(dirname "$0")/apt.sh"
echo "setup: fetching $* into $folder" >&2

if [ "$1" != sources ]; then
  private_apt update
  # These programs look for their other parts beside themselves, so a copy that the system has is no use.
  mapfile -t parts < <(apt-cache "${apt_state[@]}" depends --important --recurse "$@" | grep -E '^(lib)?(clang|lld|chromium)')
  unpack "$folder" "$@" "${parts[@]}"
  exit
fi

use_suites deb-src forky trixie
private_apt update
cd "$work"
private_apt source --download-only --tar-only --only-source yyjson/trixie pcre2/forky utf8proc/forky >/dev/null
for name in yyjson pcre2 utf8proc; do
  rm -rf "${folder:?}/$name"
  mkdir "$folder/$name"
  tar -xf "$name"_*.orig.tar.?z --strip-components=1 -C "$folder/$name"
done
