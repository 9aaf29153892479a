"""The messages, and the client that feeds and consumers import."""

DEFAULT_FRAMES_ENDPOINT = "tcp://127.0.0.1:5550"
DEFAULT_RESULTS_ENDPOINT = "tcp://127.0.0.1:5551"
DEFAULT_PORTAL_FRAMES_ENDPOINT = "tcp://127.0.0.1:5560"
DEFAULT_PORTAL_RESULTS_ENDPOINT = "tcp://127.0.0.1:5561"
