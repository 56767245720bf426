#!/bin/bash
# Unpacks Dawn, lavapipe and the other libraries from Debian 14 into a private prefix; or instead the packages named.
# It needs no root and changes nothing outside that folder.          usage: setup-deps.sh PREFIX [PACKAGE...]
set -euo pipefail

mkdir -p "${1:?usage: setup-deps.sh PREFIX [PACKAGE...]}"
prefix=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

packages=(libwebgpu-dawn-dev mesa-vulkan-drivers libvulkan1 libyyjson-dev libpcre2-dev libutf8proc-dev
  libcurl4-openssl-dev libssl-dev libedit-dev libmicrohttpd-dev libcmocka-dev libc6-dev
  libegl1) # NVIDIA's Vulkan driver opens libEGL
what="Dawn and its libraries (about 100 MB)"
if [ $# -gt 1 ]; then
  packages=("${@:2}")
  what=${packages[*]}
fi

fail() {
  echo "setup: $1" >&2
  exit 1
}
command -v apt-get >/dev/null ||
  fail "no Dawn found and this is no Debian system: install the libraries in docs/building.md and set CMAKE_PREFIX_PATH"
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
[ -e $keyring ] || fail "Debian's signing keys are missing: install the package debian-archive-keyring"

# The machine's own Debian mirror, unless DEBIAN_MIRROR names another.
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' || true)}
[ -n "$mirror" ] || fail "apt knows no Debian mirror: set DEBIAN_MIRROR to the URL of one"

mkdir -p "$work"/{lists/partial,archives/partial}
echo "deb [signed-by=$keyring] $mirror forky main" >"$work/sources.list"
apt=(apt-get -qq -y -oDir::Etc::SourceList="$work/sources.list" -oDir::Etc::SourceParts=-
  -oDir::State::Lists="$work/lists" -oDir::State::Status=/dev/null -oDir::Cache="$work"
  -oDebug::NoLocking=1 -oAPT::Sandbox::User="$(id -un)")
echo "setup: fetching $what into $prefix" >&2
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends "${packages[@]}" >/dev/null
for deb in "$work"/archives/*.deb; do dpkg -x "$deb" "$prefix"; done

ln -sfn usr/lib "$prefix/lib"
ln -sfn usr/lib64 "$prefix/lib64"
ln -sfn "$(cc -print-multiarch)" "$prefix/usr/lib/lib" # Dawn looks for the Vulkan loader in ../lib
[ $# -gt 1 ] || dpkg-deb --field "$work"/archives/libwebgpu-dawn-dev_*.deb Version >"$prefix/dawn-version"
