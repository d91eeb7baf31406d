import math

import pytest
import torch

from hint_lightning.hint.result.associations import top_rows


@pytest.mark.parametrize("k", [1, 3, 40, 41, 100])
def test_the_top_rows_are_those_of_a_stable_sort(k):
    values = torch.randn(41, 30, generator=torch.Generator().manual_seed(0))
    values[:, :10] = values[:, :10].round()  # many ties
    values[:, 10], values[:, 11] = 0, math.nan
    expected = [sorted(range(41), key=lambda row: -column[row])[:k] for column in values.nan_to_num().T.tolist()]
    assert top_rows(values, k).T.tolist() == expected
