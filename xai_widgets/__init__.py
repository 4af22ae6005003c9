"""Choose a saliency method by numbers. The names in `__all__` are the public API."""

from xai_widgets import examples
from xai_widgets.analysis.base import Analysis as _Analysis
from xai_widgets.analysis.draws import inspect_draws
from xai_widgets.analysis.removal import inspect_removal
from xai_widgets.analysis.sanity import sanity_check
from xai_widgets.analysis.sweep import sweep
from xai_widgets.errors import InputError
from xai_widgets.evaluation import Evaluator, evaluate
from xai_widgets.images.box import Box
from xai_widgets.methods.own.method import Method
from xai_widgets.metrics.custom import Metric
from xai_widgets.modes import shield_from_default_device as _shield
from xai_widgets.recommendation.recommend import recommend
from xai_widgets.recommendation.recommendation import Recommendation
from xai_widgets.result import Result, figure_grid
from xai_widgets.study.compare import compare
from xai_widgets.study.report.selection import Selection as _Selection
from xai_widgets.study.study import Study
from xai_widgets.widgets.explorer import MetricExplorer
from xai_widgets.widgets.study import StudyExplorer
from xai_widgets.widgets.toy import ToyExplorer

__all__ = [
    "Box",
    "Evaluator",
    "InputError",
    "Method",
    "Metric",
    "MetricExplorer",
    "Recommendation",
    "Result",
    "Study",
    "StudyExplorer",
    "ToyExplorer",
    "compare",
    "evaluate",
    "examples",
    "figure_grid",
    "inspect_draws",
    "inspect_removal",
    "recommend",
    "sanity_check",
    "sweep",
]

_shield(
    *(globals()[name] for name in __all__),
    *(*_Analysis.__subclasses__(), _Selection),  # which public functions return
    *(examples.resnet18, examples.photo, examples.digit, examples.digits_net),
)
