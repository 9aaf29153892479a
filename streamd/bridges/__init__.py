"""Ordinary clients of the tracker, which speak to files and to other programs."""
