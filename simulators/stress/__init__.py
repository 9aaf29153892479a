"""Trials of the daemons under abuse, all on loopback and all bounded."""
