"""What a GPU needs, as far as a CPU can tell. `CPU:1` stands in for the other device."""

import importlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import device_properties_pb2
from tensorflow.python.grappler import cluster, tf_optimizer

import gantrain
from gantrain import losses
from gantrain._base import devices
from gantrain._base.graphs import upstream
from tests import worker, zoo
from tests.machines import kernels

v1 = tf.compat.v1


@pytest.fixture
def as_if_gpu(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)


def test_a_callers_config_is_laid_over_tensorflows_settings(graph):
    seen = []

    class Spy(v1.train.SessionRunHook):
        def after_create_session(self, session, coord):
            seen.append(session._config)

    config = v1.ConfigProto(operation_timeout_in_ms=99_000)
    zoo.train(zoo.train_ops(*zoo.plain(zoo.sequential)()), 0, hooks=[Spy()], config=config)
    (used,) = seen
    assert (used.operation_timeout_in_ms, used.allow_soft_placement) == (99_000, True)
    assert used.device_count["CPU"] == 2  # As `conftest` told `tf.config`.
    assert config == v1.ConfigProto(operation_timeout_in_ms=99_000)


def transposes(graph, fetches, config):
    """How many remain once the graph is optimized for a GPU that is only described."""
    gpu = device_properties_pb2.DeviceProperties(type="GPU", environment={"architecture": "6"})
    named = device_properties_pb2.NamedDevice(name="/GPU:0", properties=gpu)
    exported = v1.train.export_meta_graph(graph=graph, collection_list=[])
    exported.collection_def["train_op"].node_list.value.extend(f.name for f in fetches)
    for node in exported.graph_def.node:
        node.device = node.device or "/GPU:0"
    optimized = tf_optimizer.OptimizeGraph(
        config, exported, cluster=cluster.Cluster(devices=[named])
    )
    return sum(node.op == "Transpose" for node in optimized.node)


def test_a_gpus_graph_has_no_more_transposes_than_under_tensorflows_defaults(graph, as_if_gpu):
    def stack(depth):
        parts = [
            (keras.layers.Conv2D(4, 1), keras.layers.BatchNormalization()) for _ in range(depth)
        ]
        return keras.Sequential([layer for part in parts for layer in (*part, keras.layers.ReLU())])

    images = gantrain.data.noise([2, 4, 4, 4], seed=0)
    model = gantrain.gan_model(stack(3), stack(1), images, images)
    ops = zoo.train_ops(model, gantrain.gan_loss(model))[:2]
    norms = [op for op in graph.get_operations() if op.type == "FusedBatchNormV3"]
    assert len(norms) == 5
    assert "Reshape" not in {user.type for op in norms for user in op.outputs[0].consumers()}
    on_gpu = devices.session_config(v1.ConfigProto(device_count={"GPU": 1}))
    counts = [
        transposes(graph, ops, c) for c in (v1.ConfigProto(), on_gpu, devices.session_config())
    ]
    assert 0 < counts[0] == counts[1] <= counts[2]
    assert not on_gpu.graph_options.rewrite_options.meta_optimizer_iterations


@pytest.mark.filterwarnings("ignore:The discriminator has batch norm")
def test_only_one_small_tensor_goes_to_the_host_during_a_step(graph):
    with tf.device("CPU:1"):
        model, loss = zoo.plain(zoo.sequential, dropout=0.5)()
        penalty = losses.lazy(losses.r1_penalty, 2)(model)
        loss = loss._replace(discriminator_loss=loss.discriminator_loss + penalty)
        train_op = zoo.train_ops(model, loss).discriminator_train_op
    on_host = [op for op in upstream(train_op) if op.device.endswith("CPU:0")]
    awaited = {t for op in on_host for t in op.inputs if t.device.endswith("CPU:1")}
    assert [(t.op.type, t.shape.rank) for t in awaited] == [("Pack", 1)]
    counters = [v for v in v1.global_variables() if v.dtype == tf.int64 and "optim" not in v.name]
    assert {v.device for v in counters} == {"/device:CPU:0"}


def test_a_recurrent_critic_leaves_cudnn_for_its_penalty_alone(graph, monkeypatch):
    rnn = importlib.import_module("keras.src.backend.tensorflow.rnn")
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    critic = keras.Sequential(
        [keras.layers.Bidirectional(keras.layers.GRU(2)), keras.layers.Dense(1)]
    )
    data = gantrain.data.noise([2, 3, 2], seed=0)
    model = gantrain.gan_model(keras.layers.Dense(2), critic, data, data)
    penalty = losses.r1_penalty(model)
    assert "CudnnRNNV3" in {op.type for op in upstream(model.discriminator_real_outputs)}
    assert "CudnnRNNV3" not in {op.type for op in upstream(penalty)}
    assert tf.gradients(penalty, model.discriminator_variables)[0] is not None
    assert critic.layers[0].forward_layer.use_cudnn == "auto"


def test_a_strategys_own_reduction_is_used(graph):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.NcclAllReduce())
    optimizers = keras.optimizers.SGD(), keras.optimizers.SGD()
    ops = gantrain.distributed_train_ops(strategy, worker.without_batch_norm()[0], *optimizers)
    reductions = [op for op in upstream(ops.generator_train_op) if op.type == "NcclAllReduce"]
    assert sorted(op.device[-5:] for op in reductions) == ["CPU:0", "CPU:1"]


def test_loss_scaling_and_augmenting_have_kernels(as_if_gpu, tmp_path, monkeypatch):
    """`test_recipes` checks the step of each recipe."""
    built = []
    monkeypatch.setattr(gantrain, "gan_train", lambda ops, *_, **__: built.extend(ops[:2]))
    np.savez(tmp_path / "a.npz", images=np.zeros([4, 16, 16, 3], np.uint8), labels=[0, 1, 0, 1])
    options = {"width": 1, "batch_size": 4, "conditional": True, "precision": "float16"}
    gantrain.recipes.train(
        gantrain.recipes.DCGAN1(data=str(tmp_path / "a.npz"), **options), tmp_path
    )
    kernels.assert_fit_for_a_gpu(built)
