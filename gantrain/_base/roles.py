"""A variable's *role* is what it is for. Names encode roles, as a checkpoint holds only names."""

import enum


class Role(enum.StrEnum):
    """Each value is the name prefix of the variables with that role. The first match wins."""

    AVERAGE = "hooks/average/"  # A weight's EMA. The weight's own name follows.
    HOOK = "hooks/"
    COUNTER = "counters/"
    POOL = "pools/"
    LOSS = "loss_weights/"  # Weights of the Keras layers and variables that a loss uses.
    OPTIMIZER = "optimizers/"
    MODEL = ""  # Weights, the layers' state, and whatever else the user made.
    SEED = "/seed"  # A suffix, not a prefix: it follows a network's scope.


# A resumed run may add or drop these: a new hook or lazy penalty does not change the architecture.
OPTIONAL = Role.AVERAGE, Role.HOOK, Role.COUNTER, Role.POOL, Role.LOSS


def role_of(name: str) -> Role:
    role = next(role for role in Role if name.startswith(role))
    return Role.SEED if role is Role.MODEL and name.endswith(Role.SEED) else role
