"""Keep what a daemon received and published, and read it back."""
