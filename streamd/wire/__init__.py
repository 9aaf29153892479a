"""The messages, and the client that feeds and consumers import."""
