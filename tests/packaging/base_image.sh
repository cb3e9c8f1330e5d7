#!/bin/sh
# Makes the image NAME, a Debian with Python, for building the Dockerfile where no image can be pulled. Needs root.
set -eu
name=$1
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$root" > /dev/null
# pip in the build must trust whatever this machine trusts, such as a company's mirror.
certificates=/etc/ssl/certs/ca-certificates.crt
cp "$certificates" "$root$certificates"
container=$(buildah from scratch)
buildah add --quiet "$container" "$root" /
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin --env PIP_CERT="$certificates" "$container"
buildah commit --quiet --rm "$container" "$name"
