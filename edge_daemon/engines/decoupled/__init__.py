"""The decoupled paper's engine."""

from ..hub import RESNET18
from ..needs import Needs

NEEDS = Needs(
    downloads=(RESNET18,),
    heads=("auto", "forest", "svm", "xgboost", "lightgbm", "catboost", "kan"),
    extras=("lightgbm", "catboost"),
)
