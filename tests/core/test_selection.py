import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hint_lightning.data.selection import Selection


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 5000), st.integers(4, 600), st.integers(0, 99))
def test_images_are_spread_over_the_set_and_a_quarter_is_held_out(total, limit, seed):
    selection = Selection(total, limit, seed)
    ordinals = selection.ordinals(np.arange(total))
    chosen = np.flatnonzero(ordinals >= 0)
    assert ordinals[chosen].tolist() == list(range(min(total, limit)))
    assert np.diff([-1, *chosen, total]).max() <= 2 * -(-total // limit)
    assert abs(selection.held_out(ordinals[chosen]).sum() - len(chosen) / 4) < 1


def test_no_cycle_of_labels_lines_up_with_the_choice():
    selection, places = Selection(8000, 2000), np.arange(8000)
    ordinals = selection.ordinals(places)
    held_out = places[(ordinals >= 0) & selection.held_out(ordinals)]
    for classes in (2, 4, 8, 16):
        assert np.bincount(held_out % classes).min() > 0.5 * len(held_out) / classes
