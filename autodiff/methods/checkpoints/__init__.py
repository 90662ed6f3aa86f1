"""Recomputing in place of storing.

A step is recorded on a tape of its own (`segment`), which is thrown away. The real tape gets one entry
for all the steps (`loop`), whose rules record them again from a few kept states (`state`), in the order
that costs least (`schedule`), and check that they did the same as before (`digest`).
"""
