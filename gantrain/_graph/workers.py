"""The devices and processes that work on one graph. `tf.distribute` does all communication."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from gantrain._base.devices import session_config
from gantrain._base.graphs import at_root, raw_session, root_graph, v1

TIMEOUT_SECONDS = 60
_FLAGS = 3  # The most flags that one call of `any` can take.
_START_SECONDS = 600  # How long the first worker waits for the last to start.


class Workers:
    """Coordinates the training processes. This base class is for one process, and does nothing."""

    is_chief = True
    recovers = True  # Whether a session that lost a server may be replaced by a new one.

    def connect(self, master: str, config: Any) -> tuple[str, Any]:
        """Returns the master and the configuration for a new session."""
        return master, session_config(config)

    def align(self, session: v1.Session) -> None:
        """Gives every worker the chief's variables."""

    def any(self, session: Any, *flags: bool) -> Sequence[bool]:
        """Returns, for each flag, whether any worker has set it. All workers must call together."""
        return flags

    def any_in_graph(self, flags: tf.Tensor) -> tf.Tensor:
        return flags


class Replicas(Workers):
    """The replicas of a strategy, on the devices of one process or of several."""

    def __init__(self, strategy: tf.distribute.Strategy, timeout_seconds: float) -> None:
        kinds = tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy
        if not isinstance(strategy, kinds):
            raise TypeError(
                "`strategy` must be a MirroredStrategy or a MultiWorkerMirroredStrategy, not "
                f"{strategy!r}."
            )
        if tf.distribute.has_strategy():
            raise ValueError("gantrain places the variables itself. Leave `strategy.scope()` out.")
        self.strategy, self._timeout = strategy, timeout_seconds
        self.count = strategy.num_replicas_in_sync
        self.devices = strategy.extended.worker_devices
        ids = strategy.experimental_distribute_values_from_function(
            lambda c: c.replica_id_in_sync_group
        )
        self.ids = [int(i) for i in strategy.experimental_local_results(ids)]
        self.is_chief = self.ids[0] == 0
        self.recovers = self.alone = self.count == len(self.devices)
        root_graph().get_collection_ref(Workers)[:] = [self]
        self._alignment: list[tf.Operation] = []
        with at_root("workers"):
            self._flags = v1.placeholder(tf.bool, [_FLAGS])
            self._any = self.any_in_graph(self._flags)

    def _distributed(self, values: Sequence[tf.Tensor]) -> Any:
        def local(context: Any) -> tf.Tensor:
            index = self.ids.index(context.replica_id_in_sync_group)
            with tf.device(self.devices[index]):
                return tf.identity(tf.convert_to_tensor(values[index]))

        return self.strategy.experimental_distribute_values_from_function(local)

    def reduce(
        self, op: str, replicas: Sequence[Sequence[tf.Tensor]], timeout: float | None = None
    ) -> list[tf.Tensor]:
        """Returns the `"SUM"` or `"MEAN"` over all replicas, given each local replica's tensors."""
        columns = list(zip(*replicas, strict=True))
        chosen_ops = getattr(self.strategy.extended, "_cross_device_ops", None)
        if self.alone and isinstance(chosen_ops, tf.distribute.ReductionToOneDevice):
            # Only the first device needs the result. All-reduces, such as NCCL's, give it to each.
            pairs = [(self._distributed(column), self.devices[0]) for column in columns]
            reduced = self.strategy.extended.batch_reduce_to(op, pairs)
            return [self.strategy.experimental_local_results(value)[0] for value in reduced]
        options = tf.distribute.experimental.CommunicationOptions(
            timeout_seconds=timeout or self._timeout
        )
        results: dict[int, Any] = {}
        # One batched reduction can hold only one dtype.
        for dtype in dict.fromkeys(column[0].dtype for column in columns):
            chosen = [i for i, column in enumerate(columns) if column[0].dtype == dtype]
            values = [self._distributed(columns[i]) for i in chosen]
            pairs = [(value, value) for value in values]
            reduced = self.strategy.extended.batch_reduce_to(op, pairs, options)
            results |= dict(zip(chosen, reduced, strict=True))
        copies = [self.strategy.experimental_local_results(results[i]) for i in range(len(columns))]
        # Only the first device's copy is used, but a collective needs every device to run its own.
        return [tf.tuple([first], control_inputs=others)[0] for first, *others in copies]

    def gather(self, values: Sequence[tf.Tensor]) -> tf.Tensor:
        """Concatenates the batches of all replicas, given the batch of each local replica."""
        return self.strategy.gather(self._distributed(values), axis=0)

    def any_in_graph(self, flags: tf.Tensor) -> tf.Tensor:
        if self.alone:
            return flags
        return self.reduce("SUM", [[tf.cast(flags, tf.float32)]] * len(self.devices))[0] > 0

    def any(self, session: Any, *flags: bool) -> Sequence[bool]:
        if self.alone:
            return flags
        agreed = raw_session(session).run(
            self._any, {self._flags: (*flags, *[False] * _FLAGS)[:_FLAGS]}
        )
        return list(agreed[: len(flags)])

    def share(self, variables: list[tf.Variable]) -> None:
        """Builds the ops with which `align` copies these variables from the chief."""
        if not self.alone:
            with at_root("workers"):
                parts = [[v if i == 0 else tf.zeros_like(v) for v in variables] for i in self.ids]
                values = self.reduce("SUM", parts, _START_SECONDS)
                self._alignment = [
                    v.assign(x, read_value=False) for v, x in zip(variables, values, strict=True)
                ]

    def align(self, session: v1.Session) -> None:
        session.run(self._alignment)

    def connect(self, master: str, config: Any) -> tuple[str, Any]:
        merged = session_config(config)
        if self.alone:
            return master, merged
        merged = self.strategy.update_config_proto(merged)
        # An evaluation shares the server with training, and must not share its variables.
        merged.isolate_session_state = True
        resolver = self.strategy.cluster_resolver
        cluster, job, task = resolver.cluster_spec(), resolver.task_type, resolver.task_id
        address = cluster.task_address(job, task)
        # A strategy that was made eagerly has started this worker's server already.
        if address not in _servers and not getattr(
            self.strategy.extended, "_std_server_started", False
        ):
            _servers[address] = tf.distribute.Server(cluster, job, task, config=merged)
        return f"grpc://{address}", merged


_servers: dict[str, tf.distribute.Server] = {}  # By address. Reused, as a server cannot stop.
