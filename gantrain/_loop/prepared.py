"""Spares a session from working out the same fetches anew in each round.

That saves about 0.1 ms a round, which is 4% for a small MLP.
"""

import functools
from typing import Any

import tensorflow as tf

from gantrain._base.graphs import v1

_ELEMENTS = tf.__internal__.SymbolicTensor, tf.Operation, tf.Variable


def prepare_rounds(session: v1.Session) -> None:
    """Has `session.run` keep a callable for each round whose fetches are single graph elements.

    A monitored session runs a dict, with an entry for its "caller" and one for each hook that asks.
    """
    run = session.run

    @functools.lru_cache(32)
    def prepared(*names: str) -> Any:
        return session.make_callable(names, accept_options=True)

    def run_round(
        fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        is_round = type(fetches) is dict and "caller" in fetches and not feed_dict
        if not (is_round and all(isinstance(x, _ELEMENTS) for x in fetches.values())):
            return run(fetches, feed_dict, options, run_metadata)
        names = [session.graph.as_graph_element(x).name for x in fetches.values()]
        # `_do_call` adds to an error the place where its op was made.
        values = session._do_call(prepared(*names), options, run_metadata)
        return dict(zip(fetches, values, strict=True))

    session.run = run_round
