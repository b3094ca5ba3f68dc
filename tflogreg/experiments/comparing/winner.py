"""What a comparison's winner is asked for after it has been scored."""

from dataclasses import dataclass

import keras
import numpy as np
import pandas as pd

from tflogreg import solvers
from tflogreg.datasets import Data, splits
from tflogreg.experiments.comparing import suspects
from tflogreg.experiments.comparing.classifiers import Classifier
from tflogreg.experiments.comparing.folds import Folds

_FOLDS_OF_LARGE_DATA = 3


@dataclass(frozen=True, eq=False)
class Winner:
    """The best classifier, with the features that it was chosen and scored on."""

    classifier: Classifier
    data: Data
    preprocessing: list[keras.Layer]
    folds: Folds
    x_test: np.ndarray

    def suspects(self, seed: int) -> pd.DataFrame:
        """Every row, ranked by scores from a fit that didn't see it."""
        folds, scores = self.folds, self.classifier.held_scores
        if len(folds.parts) == 1:  # One split has scored only some of the training rows.
            groups = self.data.train_groups
            parts = splits.stratified_folds(folds.y, _FOLDS_OF_LARGE_DATA, seed, groups)
            folds = Folds(folds.x, folds.y, parts)
            scores = self.classifier.cross_validate(folds)
        rows = np.concatenate([folds.held, len(folds.y) + np.arange(len(self.x_test))])
        return suspects.rank(self.data, rows, np.concatenate([scores, self.classifier.test_scores]))

    def refitted(self) -> keras.Model:
        """The model of the training and test rows together, with the same choices."""
        x = np.concatenate([self.folds.x, self.x_test])
        design = solvers.Design.from_arrays(x, np.concatenate([self.folds.y, self.data.y_test]))
        fit = self.classifier.fit(design)
        return self.classifier.model(self.data, self.preprocessing, x.dtype.name, fit)
