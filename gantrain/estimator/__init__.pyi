from ._config import EvalSpec as EvalSpec
from ._config import ModeKeys as ModeKeys
from ._config import RunConfig as RunConfig
from ._config import SummaryType as SummaryType
from ._config import TrainSpec as TrainSpec
from ._estimator import GANEstimator as GANEstimator
from ._estimator import train_and_evaluate as train_and_evaluate
