# What the set-up scripts share: an apt whose state is in the temporary folder $work. It needs no root.
# shellcheck shell=bash

fail() {
  echo "setup: $1" >&2
  exit 1
}

command -v apt-get >/dev/null || fail "this is no Debian system: docs/building.md says what to install by hand"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists/partial,archives/partial}
apt_state=(-oDir::State::Lists="$work/lists" -oDir::Cache="$work" -oAcquire::Languages=none -oDebug::NoLocking=1
  -oAPT::Sandbox::User="$(id -un)")

private_apt() { apt-get -qq -y "${apt_state[@]}" "$@"; }

# Replaces the system's sources with these suites of its Debian mirror.              usage: use_suites deb|deb-src SUITE...
use_suites() {
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror suite
  [ -e $keyring ] || fail "Debian's signing keys are missing: install the package debian-archive-keyring"
  # shellcheck disable=SC2016 # apt expands it
  mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' || true)}
  [ -n "$mirror" ] || fail "apt knows no Debian mirror: set DEBIAN_MIRROR to the URL of one"
  for suite in "${@:2}"; do echo "$1 [signed-by=$keyring] $mirror $suite main"; done >"$work/sources.list"
  apt_state+=(-oDir::Etc::SourceList="$work/sources.list" -oDir::Etc::SourceParts=- -oDir::State::Status=/dev/null)
}

# Unpacks these packages and those that they need. FOLDER/packages/NAME records each one's source package and version,
# and then its files.                                                                  usage: unpack FOLDER PACKAGE...
unpack() {
  private_apt install --download-only --reinstall --no-install-recommends "${@:2}" >/dev/null
  mkdir -p "$1/packages"
  # shellcheck disable=SC2016 # the inner shell and dpkg-deb expand them
  printf '%s\0' "$work"/archives/*.deb | xargs -0 -P 4 -n 1 sh -c 'name=${1##*/}
    { dpkg-deb --show --showformat "\${source:Package} \${source:Version}\n" "$1" && dpkg-deb --vextract "$1" "$0"
    } >"$0/packages/${name%%_*}"' "$1"
}
