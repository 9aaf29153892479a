"""Simulated beams, portal images and cine arcs, and the studies made on them."""
