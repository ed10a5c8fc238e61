"""What each variable is for. A checkpoint has only names, so a variable's name tells its role."""

import enum


class Role(enum.StrEnum):
    """Each value is what the names of such variables start with. The first that fits counts."""

    AVERAGE = "hooks/average/"  # The name of the averaged variable follows.
    HOOK = "hooks/"
    COUNTER = "counters/"
    POOL = "pools/"
    LOSS = "loss_weights/"  # Those of the Keras layers and variables that a loss uses.
    OPTIMIZER = "optimizers/"
    MODEL = ""  # Weights, the layers' state, and whatever else the user made.
    SEED = "/seed"  # This one follows a network's scope.


# These may come and go between runs: a new hook or lazy penalty is not another architecture.
OPTIONAL = Role.AVERAGE, Role.HOOK, Role.COUNTER, Role.POOL, Role.LOSS


def role_of(name: str) -> Role:
    role = next(role for role in Role if name.startswith(role))
    return Role.SEED if role is Role.MODEL and name.endswith(Role.SEED) else role
