"""The primitives, one file per family. All that is known of a primitive stands beside it.

Complex cotangents
------------------
Within the library a cotangent `g` pairs with a tangent `t` as ``Re(sum(g * t))``, with no conjugate.
So transposes are plain transposes, and one partial serves both modes. What users give and receive is
the conjugate of that, the direction of steepest ascent.
"""
