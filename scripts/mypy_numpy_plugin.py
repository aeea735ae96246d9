"""A mypy plugin that infers each argument of a NumPy call once, instead of once per overload.

NumPy's operators, indexing and ufuncs have up to 76 overloads, and mypy infers the arguments again for each
of them. Its time is therefore exponential in the nesting depth: `a[i] + np.maximum(b[j], 0)` takes seconds.
The plugin changes no signature and suppresses no error. It uses mypy's internal attributes
`type_overrides`, `expr_cache` and `_watchers`, so test it when constraints.txt upgrades mypy.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from mypy import nodes
from mypy.checkexpr import ExpressionChecker
from mypy.plugin import FunctionContext, MethodContext, Plugin
from mypy.types import Type

# Names and literals are cheap to infer, and the types of lambdas and displays depend on the parameter.
MEMOIZED_NODE_TYPES = (
    nodes.CallExpr,
    nodes.ComparisonExpr,
    nodes.ConditionalExpr,
    nodes.GeneratorExpr,
    nodes.IndexExpr,
    nodes.ListComprehension,
    nodes.MemberExpr,
    nodes.OpExpr,
    nodes.SliceExpr,
    nodes.UnaryExpr,
)


class TypeOverride:
    """Overrides the type of `expression` until the end of its statement.

    mypy checks a loop's body repeatedly with wider types, so the override must not outlive the statement.
    Its only reference is in `expr_cache`, which mypy clears after every statement.
    """

    def __init__(self, checker: ExpressionChecker, expression: nodes.Expression, inferred_type: Type) -> None:
        self.overrides = checker.type_overrides
        self.expression = expression
        checker.expr_cache[expression, TypeOverride] = self  # This finalizes any previous override.
        self.overrides[expression] = inferred_type

    def __del__(self) -> None:
        self.overrides.pop(self.expression, None)


def iterate_memoized_nodes(expressions: Iterable[nodes.Expression]) -> Iterator[nodes.Expression]:
    """Yield the `expressions` of MEMOIZED_NODE_TYPES, including the items of tuple and list displays."""
    for expression in expressions:
        if isinstance(expression, nodes.TupleExpr | nodes.ListExpr):
            yield from iterate_memoized_nodes(expression.items)
        elif isinstance(expression, nodes.StarExpr):
            yield from iterate_memoized_nodes([expression.expr])
        elif isinstance(expression, MEMOIZED_NODE_TYPES):
            yield expression


def infer_with_errors_reported(checker: ExpressionChecker, expression: nodes.Expression) -> Type:
    """Return the type of `expression`, and report its errors even during a speculative overload match.

    mypy discards the errors of such a match, and does not visit a memoized expression again.
    """
    errors = checker.msg.errors
    watchers, errors._watchers = errors._watchers, []
    try:
        return checker.accept(expression)
    finally:
        errors._watchers = watchers


def memoize_argument_types(context: FunctionContext | MethodContext) -> Type:
    """Store the argument types for the call's remaining overloads, and return mypy's own result type."""
    checker = context.api.expr_checker
    if not checker.in_lambda_expr:  # A lambda's parameter types differ between overloads.
        for expression in iterate_memoized_nodes(chain.from_iterable(context.args)):
            if expression not in checker.type_overrides:
                TypeOverride(checker, expression, infer_with_errors_reported(checker, expression))
    return context.default_return_type


class NumpyArgumentPlugin(Plugin):
    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        return memoize_argument_types if fullname.startswith("numpy.") else None

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        return memoize_argument_types if fullname.startswith("numpy.") else None


def plugin(version: str) -> type[Plugin]:
    """Return the plugin's class. mypy requires this function's name."""
    return NumpyArgumentPlugin
