"""Frame in, outcome out. No sockets and no clocks."""
