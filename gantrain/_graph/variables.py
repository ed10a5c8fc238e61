"""Finding a graph's variables by scope and name."""

import re
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import v1


def get_variables(
    scope: Any = None, suffix: str | None = None, collection: str = "variables"
) -> list[tf.Variable]:
    """Returns a list of the default graph's variables.

    Args:
        scope: A `VariableScope`, which matches whole parts of the path, or a regular expression for
            the start of the name. So `"G"` also finds `G2`, and `"G/"` does not.
        suffix: A regular expression for the end of the name.
        collection: The key of the graph collection to search.
    """
    if isinstance(scope, v1.VariableScope):
        scope = scope.name and re.escape(f"{scope.name}/")
    if suffix is not None:
        scope = f"{scope or ''}.*{suffix if ':' in suffix else suffix + ':'}"
    return list(v1.get_collection(collection, scope))


def get_trainable_variables(scope: Any = None, suffix: str | None = None) -> list[tf.Variable]:
    """Returns a list of the default graph's trainable variables.

    Args:
        scope: A `VariableScope` or a regular expression, as in `get_variables`.
        suffix: A regular expression for the end of the name.
    """
    return get_variables(scope, suffix, v1.GraphKeys.TRAINABLE_VARIABLES)


def get_variables_by_name(given_name: str, scope: Any = None) -> list[tf.Variable]:
    """Returns the variables in `scope` whose name, after the last slash, is `given_name`."""
    pattern = re.compile(f"(.*/)?({given_name})")
    return [variable for variable in get_variables(scope) if pattern.fullmatch(variable.op.name)]
