"""Sockets, clocks and metrics around the tracker."""
