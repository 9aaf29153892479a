"""The leave-one-phase-out experiment and its plots."""
