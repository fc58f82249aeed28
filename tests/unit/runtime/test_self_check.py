"""The checks that a step runs on itself when it loads."""

import numpy as np
import pytest

from labelport.runtime.engine.self_check import check_decoder, check_network


def test_a_decoder_or_network_that_loads_and_answers_wrongly_is_refused():
    one, other = np.zeros((3, 4, 4), np.float32), np.ones((3, 4, 4), np.float32)
    first, second = np.array([one, other] * 2), np.array([other, one] * 2)
    check_decoder(first, second)
    for stale in (first, np.array([other, one, other, other])):
        with pytest.raises(RuntimeError, match="decoder"):
            check_decoder(first, stale)
    check_network([np.array([[0.9, 0.1]]), np.array([[0.89, 0.11]] * 8)])
    with pytest.raises(RuntimeError, match="network"):
        check_network([np.array([[0.9, 0.1]]), np.array([[0.9, 0.1], [0.5, 0.5]])])


def test_a_network_whose_scores_are_nan_at_one_batch_size_is_refused():
    with pytest.raises(RuntimeError, match="NaN"):
        check_network([np.array([[0.9, 0.1]] * 8), np.full((1, 2), np.nan)])
