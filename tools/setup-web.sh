#!/bin/bash
# Unpacks what the web build needs from Debian into a private folder. It needs no root and changes nothing outside it.
#   setup-web.sh FOLDER sources      yyjson, PCRE2 and utf8proc, in the native build's versions where Debian has them
#   setup-web.sh FOLDER PACKAGE...   these packages of this system's release, with the dependencies that it lacks
set -euo pipefail

mkdir -p "${1:?usage: setup-web.sh FOLDER sources|PACKAGE...}"
folder=$(realpath "$1")
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
  echo "setup: $1" >&2
  exit 1
}
command -v apt-get >/dev/null || fail "this is no Debian system: docs/browser.md says what to install by hand"

mkdir -p "$work"/{lists/partial,archives/partial}
apt=(apt-get -qq -y -oDir::State::Lists="$work/lists" -oDir::Cache="$work" -oAcquire::Languages=none
  -oDebug::NoLocking=1 -oAPT::Sandbox::User="$(id -un)")
echo "setup: fetching $* into $folder" >&2

if [ "$1" != sources ]; then
  "${apt[@]}" update
  # These programs look for their other parts beside themselves, so a copy that the system has is no use.
  mapfile -t parts < <(apt-cache -oDir::State::Lists="$work/lists" -oDir::Cache="$work" depends --important --recurse "$@" |
    grep -E '^(lib)?(clang|lld|chromium)')
  "${apt[@]}" install --download-only --reinstall --no-install-recommends "$@" "${parts[@]}" >/dev/null
  printf '%s\0' "$work"/archives/*.deb | xargs -0 -P 4 -I {} dpkg -x {} "$folder"
  exit
fi

mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' || true)}
[ -n "$mirror" ] || fail "apt knows no Debian mirror: set DEBIAN_MIRROR to the URL of one"
for suite in forky trixie; do
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
done >"$work/sources.list"
apt+=(-oDir::Etc::SourceList="$work/sources.list" -oDir::Etc::SourceParts=-)
"${apt[@]}" update
cd "$work"
"${apt[@]}" source --download-only --tar-only --only-source yyjson/trixie pcre2/forky utf8proc/forky >/dev/null
for name in yyjson pcre2 utf8proc; do
  rm -rf "${folder:?}/$name"
  mkdir "$folder/$name"
  tar -xf "$name"_*.orig.tar.?z --strip-components=1 -C "$folder/$name"
done
