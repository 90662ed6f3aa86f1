"""Running a user's function on our terms: `adapt` swaps what it calls, and `jit` records and replays it."""
