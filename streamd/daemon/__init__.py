"""Sockets, clocks and metrics around the tracker and the portal stage."""
