"""Finding the tensors of a GAN that are worth watching, and naming them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gantrain._base.graphs import numbered, per_graph, root_graph, upstream, v1
from gantrain._graph.effects import Term
from gantrain._graph.network import Networks
from gantrain._keras.calls import Call
from gantrain._loop.run import Run

Named = dict[str, tf.Tensor]


class Side(NamedTuple):
    """A player (generator or discriminator), or one direction of a CycleGAN's player."""

    player: str
    suffix: str
    model: Any
    loss: tf.Tensor

    @property
    def name(self) -> str:
        return self.player + self.suffix

    @property
    def scope(self) -> str | None:
        return getattr(getattr(self.model, f"{self.player}_scope"), "name", None)

    def sees(self, nest: Any) -> Any:
        """Returns the tensors, tied to this player's train op so that all come from one batch."""
        # A watched tensor is fetched in the sub-step that computes most of its dependencies.
        with tf.control_dependencies([self.loss]):
            return tf.nest.map_structure(lambda x: tf.identity(x) if _is_dense(x) else None, nest)


def sides(run: Run, role: str | None = None) -> list[Side]:
    return [
        Side(player.role, name.removeprefix(player.role) + direction, model, loss)
        for name, player in run.players.items()
        for direction, model, loss in zip(
            ("_x2y", "_y2x") if len(player.models) > 1 else [""],
            player.models,
            player.losses,
            strict=False,
        )
        if role in (None, player.role)
    ]


def loss_terms(run: Run, summarized: bool = False) -> Named:
    """Returns the scalar loss terms. Those with their own summary are kept only if `summarized`."""
    terms = [term for player in run.players.values() for term in player.terms]
    return numbered(
        # A lazy regularization term is an empty vector on the steps that skip it.
        (name, value if due is None else value[None][: tf.cast(due, tf.int32)])
        for name, value, has_summary, due in {
            id(t): t for t in terms + v1.get_collection(Term)
        }.values()
        if not value.shape.rank and (summarized or not has_summary)
    )


def weights() -> Named:
    return {variable.op.name: variable.read_value() for variable in v1.trainable_variables()}


class Activation(NamedTuple):
    scope: str
    data: str  # "real" or "generated" in a discriminator's training passes, and otherwise "".
    layer: keras.Layer
    output: Any


def activations(run: Run, layer: str | keras.Layer) -> list[Activation]:
    """Returns the output of each call of a layer, given as an object, `name` or `scope/name`."""
    known = list(_activations(run))
    found = [a for a in known if layer in (a.layer, a.layer.name, f"{a.scope}/{a.layer.name}")]
    if not found:
        names = list(dict.fromkeys(f"{a.scope}/{a.layer.name}" for a in known))
        raise ValueError(
            f"No network calls a Keras layer {getattr(layer, 'name', layer)!r} outside a loop or "
            f"function. Choose from {names}."
        )
    owners = {side.scope: side for side in sides(run)}
    return [
        a._replace(output=owners[a.scope].sees(a.output)) if a.scope in owners else a for a in found
    ]


def _activations(run: Run) -> Iterator[Activation]:
    judges = {side.scope: side.model for side in sides(run, "discriminator")}
    for network in per_graph(Networks):
        scope = network.scope.name
        for call in network.calls:
            data = _judged(call, judges[scope]) if scope in judges else ""
            for layer, _, output in call.layers:
                if _ops(output):
                    yield Activation(scope, data, layer, output)


def _judged(call: Call, model: Any) -> str:
    made = _ops([output for _, _, output in call.layers])
    real, generated = map(
        upstream, (model.discriminator_real_outputs, model.discriminator_gen_outputs)
    )
    # Layer state links one pass to the next, so a call may lie upstream of both. It belongs to the
    # pass that has more of its ops.
    lead = len(made & real) - len(made & generated)
    return "real" if lead > 0 else "generated" if made & generated else ""


def _ops(nest: Any) -> set[tf.Operation]:
    return {leaf.op for leaf in tf.nest.flatten(nest) if _is_dense(leaf)}


def _is_dense(value: Any) -> bool:
    """Whether a session can fetch the value as one array."""
    return bool(tf.is_symbolic_tensor(value) and value.graph is root_graph())
