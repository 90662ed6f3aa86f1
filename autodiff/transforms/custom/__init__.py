"""Derivative rules and progenitors that users write."""
