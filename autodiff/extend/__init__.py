"""The stable surface for new kinds of derivative, primitives, types and passes. See ``docs/extending.md``.

>>> import numpy as np
>>> from autodiff import extend
>>> extend.rule_of(np.sin).partials
('cos(x)',)
"""

from autodiff.compiler.program import GuardFailed, Instruction, Value
from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Space, space_of
from autodiff.extend import loops
from autodiff.extend.catalogue import PrimitiveInfo, primitives
from autodiff.extend.coverage import missing_rules
from autodiff.extend.kinds import Discrete, Elementwise, General, Linear, Multilinear
from autodiff.extend.overrides import override
from autodiff.extend.programs import Program, trace
from autodiff.extend.records import Record, Step, record
from autodiff.extend.rules import Rule, lookup, rule_of
from autodiff.extend.spaces import VectorSpace, register_type
from autodiff.numpy.containers import flatten, map_leaves
from autodiff.primitives.kinds import kind_of
from autodiff.transforms.arguments import derived, select, unpack
from autodiff.transforms.boundary import Leaves
from autodiff.transforms.custom.progenitor import MissingRuleError, Progenitor
from autodiff.transforms.custom.single_rules import pull, push
from autodiff.transforms.many_vectors import apply_to_batch
from autodiff.transforms.monitoring import monitored
from autodiff.transforms.transformed import Transformed

__all__ = [
    "Discrete",
    "Elementwise",
    "General",
    "GuardFailed",
    "Instruction",
    "Leaves",
    "Linear",
    "LostDerivativeError",
    "MissingRuleError",
    "Multilinear",
    "Node",
    "Primitive",
    "PrimitiveInfo",
    "Progenitor",
    "Program",
    "Record",
    "Rule",
    "Space",
    "Step",
    "Transformed",
    "Value",
    "VectorSpace",
    "apply_to_batch",
    "derived",
    "flatten",
    "kind_of",
    "lookup",
    "loops",
    "map_leaves",
    "missing_rules",
    "monitored",
    "override",
    "primal",
    "primitives",
    "pull",
    "push",
    "record",
    "register_type",
    "rule_of",
    "select",
    "settle",
    "snapshot",
    "space_of",
    "trace",
    "unpack",
    "user_line",
]
