"""The functions that users call: each turns a function, or a recording of one, into a derivative."""
