# shellcheck shell=bash disable=SC2034 # For the scripts that source it, from the top of the checkout.
VERSION=$(sed -n '/^\[workspace.package\]/,/^\[/s/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME=librdmalloc.so.0
