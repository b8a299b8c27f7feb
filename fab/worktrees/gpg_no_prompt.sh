#!/bin/sh
# Runs the gpg named by FAB_GPG, which fails where it would otherwise prompt for a passphrase.
exec "$FAB_GPG" --pinentry-mode error "$@"
