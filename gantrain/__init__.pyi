from . import data as data
from . import debug as debug
from . import estimator as estimator
from . import eval as eval
from . import features as features
from . import hooks as hooks
from . import losses as losses
from . import networks as networks
from . import recipes as recipes
from ._graph.loss_calls import follow_global_step as follow_global_step
from ._graph.network import get_trainable_variables as get_trainable_variables
from ._graph.network import get_variables as get_variables
from ._graph.network import get_variables_by_name as get_variables_by_name
from ._graph.network import network as network
from ._keras.mirrors import sync as sync
from ._loop.schedule import RunTrainOpsHook as RunTrainOpsHook
from ._loop.schedule import get_joint_train_hooks as get_joint_train_hooks
from ._loop.schedule import get_sequential_train_hooks as get_sequential_train_hooks
from ._loop.schedule import get_sequential_train_steps as get_sequential_train_steps
from ._steps.cyclegan import cyclegan_loss as cyclegan_loss
from ._steps.cyclegan import cyclegan_model as cyclegan_model
from ._steps.distribute import distributed_train_ops as distributed_train_ops
from ._steps.loss import gan_loss as gan_loss
from ._steps.loss import tensor_pool_adjusted_model as tensor_pool_adjusted_model
from ._steps.model import acgan_model as acgan_model
from ._steps.model import gan_model as gan_model
from ._steps.model import infogan_model as infogan_model
from ._steps.model import model_at as model_at
from ._steps.players import discriminator_train_op as discriminator_train_op
from ._steps.players import gan_train_ops as gan_train_ops
from ._steps.players import generator_train_op as generator_train_op
from ._steps.stargan import (
    generate_stargan_random_domain_target as generate_stargan_random_domain_target,
)
from ._steps.stargan import stargan_loss as stargan_loss
from ._steps.stargan import stargan_model as stargan_model
from ._steps.train_op import add_gradients_summaries as add_gradients_summaries
from ._steps.train_op import create_train_op as create_train_op
from ._store.export import export as export
from ._store.export import load_generator as load_generator
from ._store.export import restore as restore
from ._train import gan_train as gan_train
from ._tuples import ACGANModel as ACGANModel
from ._tuples import CycleGANLoss as CycleGANLoss
from ._tuples import CycleGANModel as CycleGANModel
from ._tuples import GANLoss as GANLoss
from ._tuples import GANModel as GANModel
from ._tuples import GANTrainOps as GANTrainOps
from ._tuples import GANTrainSteps as GANTrainSteps
from ._tuples import InfoGANModel as InfoGANModel
from ._tuples import StarGANModel as StarGANModel

__version__: str
