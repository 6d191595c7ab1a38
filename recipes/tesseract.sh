#!/bin/sh
# Prints the text of an image, read without its marks: tesseract.sh IMAGE [TESSERACT OPTIONS]
set -eu
image=$1
shift
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
fewrnet remove -o "$temp_directory/page" -- "$image"
tesseract "$temp_directory/page" - "$@"
