"""The user's losses and recipes, which a flag names as `FILE.py:NAME` or `module:NAME`.

Code is imported only when the command line names it, and never because a run folder does.
"""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from gantrain._base.files import digest
from gantrain.cli._console import start_tensorflow
from gantrain.recipes._loss_pairs import LossPair
from gantrain.recipes._recipe import BaseRecipe

_PREFIX = "gantrain_user_"  # Starts a user file's module name, so that it shadows no module.


def own_loss(text: Any) -> Any:
    """Imports the loss pair that `FILE.py:NAME` names. Other values are returned unchanged."""
    if not isinstance(text, str) or ":" not in text:
        return text
    pair = _imported(text)
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(map(callable, pair))):
        raise ValueError(
            f"{text} must hold a pair of functions, (generator_loss, discriminator_loss), but is "
            f"{pair!r:.80}"
        )
    return LossPair(pair[0], pair[1], text)


def own_recipe(text: str) -> type[BaseRecipe]:
    recipe = _imported(text)
    if not (isinstance(recipe, type) and issubclass(recipe, BaseRecipe)):
        raise ValueError(f"{text} must be a subclass of recipes.Recipe or recipes.BaseRecipe")
    recipe._file = text  # type: ignore[attr-defined]
    return recipe


def place_in_own_code(error: BaseException) -> str:
    """Returns the error's innermost line in a user's file, as " (mine.py, line 7)", or else ""."""
    frames = list(traceback.walk_tb(error.__traceback__))
    for frame, line in reversed(frames):
        if frame.f_globals.get("__name__", "").startswith(_PREFIX):
            return f" ({Path(frame.f_code.co_filename).name}, line {line})"
    return ""


def _imported(text: str) -> Any:
    place, _, name = text.rpartition(":")
    start_tensorflow()
    import keras

    if place.lower().endswith(".py"):
        module = _from_file(Path(place).expanduser().resolve())
    else:
        sys.path.append(str(Path.cwd()))
        module = importlib.import_module(place)
    # Register the module's layers with Keras, since a stored generator may use them.
    layers = (
        x for x in vars(module).values() if isinstance(x, type) and issubclass(x, keras.Layer)
    )
    own = {layer.__name__: layer for layer in layers if layer.__module__ == module.__name__}
    keras.saving.get_custom_objects().update(own)
    if not hasattr(module, name):
        names = (k for k, x in vars(module).items() if isinstance(x, tuple | type))
        raise ValueError(f"{place} defines no {name!r}; its pairs and classes are {list(names)}")
    return getattr(module, name)


def _from_file(path: Path) -> ModuleType:
    """Imports a file only once, so that a loss and a recipe from it share its objects."""
    source = path.read_bytes()
    if (name := _PREFIX + digest(str(path), source)) not in sys.modules:
        sys.path.append(str(path.parent))  # Like a script, the file may import its neighbours.
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
