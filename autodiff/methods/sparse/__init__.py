"""Sparse Jacobians and Hessians: find the pattern, colour it, and recover the matrix in a few passes."""
