"""`drmon setup`: installs a cluster with TLS and logins."""
