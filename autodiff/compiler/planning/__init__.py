"""The second tier's passes, from statements to descriptions of kernels. Start at `scheduling`."""
