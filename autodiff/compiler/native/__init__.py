"""Machine code: all that is emitted, compiled or cached through numba, and the threads that run it."""
