"""On the installed TensorBoard. tests/explorer/test_oldest_tensorboard.py does the same on the oldest allowed."""

import pytest

from tests.reporting import changed_tensorboard


@pytest.mark.parametrize("change", changed_tensorboard.CHANGES)
def test_a_change_in_tensorboards_writer_cannot_harm_the_users_events(change, tmp_path):
    changed_tensorboard.check(change, tmp_path)
