"""The targets that the tables print beside their figures."""

SCALAR_LOOPS = ("pendulum", "indexed", "bounce")
LARGE_ARRAYS = ("rosenbrock", "logsumexp", "mixture", "mlp")

# Without jit, against autograd.
GRADIENT_MEAN_SPEEDUP = 6
GRADIENT_LEAST_SPEEDUP = 1.2
GRADIENT_SPEEDUPS = dict.fromkeys(SCALAR_LOOPS, 25)
FORWARD_SPEEDUPS = dict.fromkeys(SCALAR_LOOPS, 3)
MEMORY_RATIOS = dict.fromkeys(LARGE_ARRAYS, 1)
STARTUP_RATIO = 1.5
MATRIX_SPEEDUP = 10

# Without jit, against PyTorch: the number of workloads on which autodiff is the faster.
WINS_OVER_TORCH = 9

# With jit, against jax.jit.
JIT_MEAN_SPEEDUP, JIT_LEAST_SPEEDUP = 5, 1.2
PROGRAMS_MEAN_SPEEDUP = 2
FIELDS_MEAN_SPEEDUP, FIELDS_LEAST_SPEEDUP = 4, 1
HARD_SPEEDUPS = {"covariance": 1, "resolvents": 1, "durbin": 1, "skinning": 2, "softmax_regression": 1.3}
JIT_MATRIX_SPEEDUP = 1

# Long loops: the value and gradient against numba's value, and the time that each takes to compile.
LONG_MEAN_RATIO, LONG_MOST_RATIO, LONG_COMPILE_RATIO = 4, 10, 3

# Against autodiff itself, or absolute.
TENFOLD_GROWTH = 13
BOUNDED_RATIO, WRITE_RATIO = 2.5, 2
BYTES_PER_OPERATION = 150
FIRST_CALL_SECONDS, STEADY_SECONDS, ONE_TIME_SECONDS = 3, 10, 30
CHANGING_PATH_RATIO = 1.3
BATCH_SPEEDUP = 10
LAZY_ROW_RATIO, LARGE_MATRIX_MEGABYTES = 3, 500
