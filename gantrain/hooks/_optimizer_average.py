"""Makes the average of a Keras optimizer with `use_ema` the run's result, as Keras's `fit` does."""

from typing import Any

import tensorflow as tf

from gantrain._base.graphs import at_root, new_variable, per_graph, v1
from gantrain._base.roles import Role, role_of
from gantrain._graph.network import Networks
from gantrain._keras.optimizers import finalize_averages, moving_averages
from gantrain._loop.hook import RoundHook


class OptimizerAverage(RoundHook):
    """Checkpoints the averages where `AverageWeights` would, and ends with them in the models."""

    def build(self) -> None:
        averages, copies = moving_averages(), {}
        known = {variable.op.name: variable for variable in v1.global_variables()}
        averaged = [n for n in per_graph(Networks) if any(v.op in averages for v in n.variables)]
        for variable in (v for network in averaged for v in network.own_variables):
            name = Role.AVERAGE + variable.op.name
            is_stored = variable.op.name in known and role_of(variable.op.name) is Role.MODEL
            if is_stored and name not in known:  # An `AverageWeights` has the first claim.
                with at_root("average"):
                    copy = new_variable(name, tf.zeros(variable.shape, variable.dtype.base_dtype))
                    known[name] = copy
                    copies[name] = copy.assign(averages.get(variable.op, variable)).op
        # A second run on this graph finds the variables, and needs the ops too.
        refresh = v1.get_collection_ref(OptimizerAverage)
        refresh += copies.values()
        self.before_reading(lambda session: session.run(refresh))

    def end(self, session: Any) -> None:
        finalize_averages(session.graph)
