#!/bin/sh
# Starts dunlin on the libraries that came with it, which need their own glibc and so their own loader.
self=$0
[ ! -L "$self" ] || self=$(readlink -f -- "$self")
case $self in */*) ;; *) self=./$self ;; esac
private=${self%/*}/@bin_to_lib@/dunlin-runtime

# The bundled libcurl knows only where Debian keeps the CA certificates. The system's come before the bundled ones.
if [ -z "${SSL_CERT_FILE:-}" ]; then
  for SSL_CERT_FILE in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \
    /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem \
    "$private/certificates.pem"; do
    [ ! -r "$SSL_CERT_FILE" ] || break
  done
  export SSL_CERT_FILE
fi

# The loader expands $ORIGIN, so the folder's name may hold a colon.
exec "$private/lib/@DUNLIN_LOADER@" --library-path "\$ORIGIN/lib:\$ORIGIN/..${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
  "$private/dunlin" "$@"
