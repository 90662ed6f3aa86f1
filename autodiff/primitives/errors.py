"""The error for a point at which the chain rule fails."""

OLD_NUMBER = "For the chain rule's own number, which may be wrong, use ad.conventions(limits=False)."


class SingularPointError(ArithmeticError):
    """The chain rule fails at this point, and the derivative could not be found in another way."""
