from ._average import AverageWeights as AverageWeights
from ._metrics import EarlyStopping as EarlyStopping
from ._metrics import KeepBest as KeepBest
from ._periodic import every as every
from ._progress import ProgressBar as ProgressBar
from ._sample_grid import SampleGrid as SampleGrid
from ._stopping import StopAfterSeconds as StopAfterSeconds
from ._stopping import StopAtStepHook as StopAtStepHook
