"""Finding the tensors of a GAN that are worth watching, and naming them."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gantrain._graph import per_graph, root_graph, upstream, v1
from gantrain._keras.calls import Call
from gantrain._network import Networks
from gantrain._players import Players
from gantrain.losses._reporting import LossTerms

Named = dict[str, tf.Tensor]


class Side(NamedTuple):
    """A player, or one direction of a CycleGAN's player."""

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
        """The tensors as they are in this player's sub-step, so that they describe one batch."""
        # A watched tensor is fetched in the sub-step that computes most of what it needs.
        with tf.control_dependencies([self.loss]):
            return tf.nest.map_structure(lambda x: tf.identity(x) if _is_dense(x) else None, nest)


def sides(player: str | None = None) -> list[Side]:
    return [
        Side(name, suffix if len(found.models) > 1 else "", model, loss)
        for name, found in per_graph(Players).items()
        for suffix, model, loss in zip(("_x2y", "_y2x"), found.models, found.losses, strict=False)
        if player in (None, name)
    ]


def named(name: str, nest: Any) -> Named:
    """Each tensor of a nest, under `name` and its path in the nest."""
    return {
        "/".join(filter(None, [name, *map(str, path)])): leaf
        for path, leaf in keras.tree.flatten_with_path(nest)
        if leaf is not None
    }


def numbered(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dict in which a name that comes again gets `_1`, `_2` and so on."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        key, count = name, 0
        while key in found:
            count += 1
            key = f"{name}_{count}"
        found[key] = value
    return found


def loss_terms(summarized: bool = False) -> Named:
    """The terms of the players' losses, if asked with those that have a summary of their own."""
    losses = [side.loss for side in sides()] or v1.get_collection(v1.GraphKeys.TRAIN_OP)
    trained = upstream(losses)
    return numbered(
        (name, term)
        for name, term, has_summary in per_graph(LossTerms)
        if term.op in trained and not term.shape.rank and (summarized or not has_summary)
    )


def weights() -> Named:
    return {variable.op.name: variable.read_value() for variable in v1.trainable_variables()}


class Activation(NamedTuple):
    scope: str
    data: str  # "real" or "generated" in a discriminator's training passes, and otherwise "".
    layer: keras.Layer
    output: Any


def activations(layer: str | keras.Layer) -> list[Activation]:
    """Each call of a layer, which is given as itself, as `name` or as `scope/name`."""
    known = list(_activations())
    found = [a for a in known if layer in (a.layer, a.layer.name, f"{a.scope}/{a.layer.name}")]
    if not found:
        names = list(dict.fromkeys(f"{a.scope}/{a.layer.name}" for a in known))
        raise ValueError(
            f"No network calls a Keras layer {getattr(layer, 'name', layer)!r} outside a loop or "
            f"function. Choose from {names}."
        )
    owners = {side.scope: side for side in sides()}
    return [
        a._replace(output=owners[a.scope].sees(a.output)) if a.scope in owners else a for a in found
    ]


def _activations() -> Iterator[Activation]:
    judges = {side.scope: side.model for side in sides("discriminator")}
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
    # State can run on from one pass into the next, so ask which has more of this call's layers.
    lead = len(made & real) - len(made & generated)
    return "real" if lead > 0 else "generated" if made & generated else ""


def _ops(nest: Any) -> set[tf.Operation]:
    return {leaf.op for leaf in tf.nest.flatten(nest) if _is_dense(leaf)}


def _is_dense(value: Any) -> bool:
    """Whether a session can fetch the value as one array."""
    return bool(tf.is_symbolic_tensor(value) and value.graph is root_graph())
