"""Checking derivatives against finite differences, with error bounds in place of guessed tolerances."""
