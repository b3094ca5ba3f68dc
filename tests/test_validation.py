"""The one way in which arrays become numbers, and in which their invalid values are found."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tflogreg.estimators import LogisticRegression
from tflogreg.validation import as_numbers, check_finite


def test_objects_and_bfloat16_become_floats_and_numbers_are_not_copied():
    frame = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [True, False]})
    np.testing.assert_array_equal(as_numbers(frame, "x"), [[1, 1], [np.nan, 0]])
    assert as_numbers(np.ones(2, ml_dtypes.bfloat16), "x").dtype == np.float32
    assert as_numbers(small := np.ones(2, np.uint8), "x") is small


def test_what_is_not_a_number_is_named_with_the_caller_s_advice():
    with pytest.raises(ValueError, match=r"Column 'b' of `x` must hold real numbers\. Code it\."):
        as_numbers(pd.DataFrame({"a": [1, 2], "b": ["u", "v"]}), "x", "Code it.")
    for text in ([["u"], ["v"]], np.array([[1, "u"], [2, "v"]], object)):
        with pytest.raises(ValueError, match="pass `X` as a data frame"):
            LogisticRegression().fit(text, [0, 1])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_the_first_counted_value_is_found_even_after_a_row_whose_sum_overflows(kind):
    x = kind(np.array([[1e308, 1e308], [np.nan, 0], [0, -np.inf]]))
    check_finite(x[:1])
    with pytest.raises(ValueError, match="nan in row 1, feature 0"):
        check_finite(x)
    with pytest.raises(ValueError, match="-inf in row 30, feature 'b'"):
        check_finite(x, ["a", "b"], [10, 20, 30], counted=np.array([True, False, True]))


def test_the_place_in_an_image_is_given():
    images = np.zeros((3, 4, 5), np.float16)
    images[2, 1, 3] = np.inf
    with pytest.raises(ValueError, match=r"inf in row 2, at \(1, 3\)"):
        check_finite(images)
