"""What is known of one patient, and the file that stores it."""
