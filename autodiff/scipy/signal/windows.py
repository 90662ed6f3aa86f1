"""`scipy.signal.windows`, differentiable in their shape parameters."""

from autodiff.scipy.namespace import fall_through

__getattr__, __dir__ = fall_through("scipy.signal.windows", globals(), "gaussian kaiser tukey")
