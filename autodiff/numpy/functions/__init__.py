"""The less common NumPy functions, a family to a module. They load when the first of them is called."""
