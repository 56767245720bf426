#!/bin/bash
# Unpacks Dawn, lavapipe and the other libraries from Debian 14 into a private prefix; or instead the packages named.
# It changes nothing outside that folder, and nothing at all if they are there.  usage: setup-deps.sh PREFIX [PACKAGE...]
set -euo pipefail

mkdir -p "${1:?usage: setup-deps.sh PREFIX [PACKAGE...]}"
prefix=$(realpath "$1")
packages=(libwebgpu-dawn-dev mesa-vulkan-drivers libvulkan1 libyyjson-dev libpcre2-dev libutf8proc-dev libnanopb-dev
  libcurl4-openssl-dev libssl-dev libedit-dev libmicrohttpd-dev libcmocka-dev libc6-dev
  libegl1 libxext6 ca-certificates) # these three for packaging/bundle.sh
what="Dawn and its libraries (about 100 MB)"
if [ $# -gt 1 ]; then
  packages=("${@:2}")
  what=${packages[*]}
fi

exec 9<"$prefix"
flock 9
! (cd "$prefix" && ls ready "${packages[@]/#/packages/}") &>/dev/null || exit 0
rm -f "$prefix/ready"

source "$(dirname "$0")/apt.sh"
echo "setup: fetching $what into $prefix" >&2
use_suites deb forky
private_apt update
unpack "$prefix" "${packages[@]}"

ln -sfn usr/lib "$prefix/lib"
ln -sfn usr/lib64 "$prefix/lib64"
ln -sfn "$(cc -print-multiarch)" "$prefix/usr/lib/lib"         # Dawn looks for the Vulkan loader in ../lib
ln -sfn ../share/vulkan/icd.d "$prefix/usr/lib/dunlin-drivers" # and src/native/gpu.c for spare drivers here
touch "$prefix/ready"
