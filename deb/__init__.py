"""Builds the Debian package. The files beside this one are its control file and scripts."""
