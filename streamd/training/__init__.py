"""From a 4D CT to a patient model."""
