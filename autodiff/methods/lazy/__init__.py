"""Jacobians and Hessians that compute only the parts that are asked for."""
