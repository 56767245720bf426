#!/bin/bash
# Copies libraries from the prefix of tools/setup-deps.sh into FOLDER/lib, and their licences into LICENCES.
#   product      what PROGRAM and a GPU's driver need, and CA certificates for a system that has none
#   cpu-driver   lavapipe, for a system with no GPU
# usage: bundle.sh product|cpu-driver PREFIX PROGRAM FOLDER LICENCES
set -euo pipefail
component=$1 prefix=$2 program=$3 folder=$4 licences=$5
runtime=$(realpath "$prefix/usr/lib/lib")
loader=("$runtime"/ld-linux-*.so.?)
mkdir -p "$folder/lib" "$licences"

credit_package() {
  install -m 644 "$prefix/usr/share/doc/$1/copyright" "$licences/$1.txt"
  echo "$1: $(head -n 1 "$prefix/packages/$1")" >>"$licences/SOURCES"
}

# Copies these files of the prefix, and the libraries that they and PROGRAM need.
copy_libraries() {
  local name packages
  { printf '%s\n' "$@"
    for name in "$program" "${@/#/$runtime/}"; do
      [ "$name" = "${loader[0]}" ] || "${loader[0]}" --library-path "$runtime" --list "$name"
    done | awk '$2 == "=>" && $1 ~ /^lib/ && $1 !~ /^libdunlin/ { print $1 }'
  } | sort -u | while read -r name; do
    install -m 755 "$runtime/$name" "$folder/lib/$name" # a new file: a running program keeps the old one
    packages=$(cd "$prefix/packages" && grep -lxF ".${runtime#"$prefix"}/$name" -- *)
    credit_package "$packages"
  done
}

if [ "$component" = product ]; then
  : >"$licences/SOURCES"
  # Dawn opens the Vulkan loader. NVIDIA's driver needs EGL and X11 even with no display. Drivers that were built for
  # an older glibc name the last four, which must come from the same glibc as the rest.
  copy_libraries "${loader[0]##*/}" libvulkan.so.1 libEGL.so.1 libX11.so.6 libXext.so.6 \
    libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1
  awk 1 "$prefix"/usr/share/ca-certificates/mozilla/*.crt >"$folder/certificates.pem"
  credit_package ca-certificates
  credit_package libnanopb-dev # linked into libdunlin
  cp -RL /usr/share/common-licenses "$licences" # the texts that those refer to
  install -m 644 "$(dirname "$0")/bundled.txt" "$licences/README"
else
  copy_libraries libvulkan_lvp.so
  install -D -m 644 -t "$folder/dunlin-drivers" "$prefix"/usr/share/vulkan/icd.d/lvp_icd*.json
fi
sort -u -o "$licences/SOURCES" "$licences/SOURCES"
