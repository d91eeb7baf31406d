import numpy as np
import pytest
import torch
from scipy import ndimage

from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch
from hint_lightning.data.editing import cover, grow
from hint_lightning.data.selection import scramble
from hint_lightning.model.network import Network
from hint_lightning.shortcuts.matching import EdgeMaps, MarkSearch
from hint_lightning.shortcuts.options import ShortcutOptions
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import ImagePool, Quota
from hint_lightning.synthetic.marks import plant
from tests import tiny

IMAGES = torch.rand(90, 3, 12, 12, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("batch_size", [1, 13, 90])
@pytest.mark.parametrize("quota", [Quota(20, 32), Quota(100, 5, seed=3), Quota(20, 32, [4], 9)], ids=str)
def test_the_pool_keeps_what_sorting_the_whole_data_set_would(batch_size, quota):
    labels, lots = np.random.default_rng(0).integers(-1, 5, 90), scramble(quota.seed, np.arange(90))
    turns = np.array([((labels == label) & (lots < lot)).sum() for label, lot in zip(labels, lots, strict=True)])
    order = np.lexsort([lots, turns - quota.head_start * np.isin(labels, quota.favoured)])
    expected = [row for row in order if labels[row] >= 0 and turns[row] < quota.per_class][: quota.total]
    pool = ImagePool(Passes(Network(tiny.network()), IMAGES, ShortcutOptions(), None), quota)
    for rows in torch.arange(90).split(batch_size):
        pool.add(Batch(IMAGES[rows], torch.tensor(labels)[rows], masks=IMAGES[rows, 0] > 0.5), rows.numpy())
    kept = pool.gather(Ranks())
    assert kept.pictures.equal(IMAGES[expected])
    assert kept.objects.equal(IMAGES[expected, 0] > 0.5)
    assert kept.labels.tolist() == labels[expected].tolist()
    assert kept.counts.tolist() == [(labels == label).sum() for label in range(6)]


def test_the_pool_tells_of_other_sizes_and_broken_images():
    pool = ImagePool(Passes(Network(tiny.network()), IMAGES, ShortcutOptions(), None), Quota(20, 32))
    for start, images in enumerate([IMAGES[:2], IMAGES[:2, :, :9], IMAGES[:2] / 0]):
        pool.add(Batch(images, torch.arange(2)), np.arange(2) + 2 * start)
    kept = pool.gather(Ranks())
    assert kept.pictures.shape == (4, 3, 12, 12)
    assert [note[:20] for note in kept.notes] == ["2 of 6 images have n", "The images differ in"]


def test_correlations_are_the_cosines_at_each_shift():
    maps = EdgeMaps(IMAGES[:3], torch.ones(3))
    template = maps.edges[0] * torch.nn.functional.pad(torch.ones(4, 5), (2, 5, 3, 5))
    found = maps.correlations(template[None])[0]
    for image, y, x in [(0, 0, 0), (1, 2, 7), (2, 11, 3)]:
        moved = template.roll((y, x), (1, 2))
        under = maps.edges[image] * (moved != 0).any(0)
        assert float(found[image, y, x]) == pytest.approx(
            float(torch.cosine_similarity(moved.flatten(), under.flatten(), 0)), abs=1e-4
        )
    torch.testing.assert_close(maps.best(template, is_fixed=True)[0], found[:, 0, 0])


def test_a_frame_is_outlined_whole_even_where_its_edge_is_faint():
    ground = torch.rand(40, 3, 64, 64, generator=torch.Generator().manual_seed(0)) / 2
    framed = plant(ground[:32], "frame")
    is_frame = (framed != ground[:32]).any(1)[0]
    framed[:, :, 20:44, 4] = framed[:, :, 20:44, 3] + ground[:32, :, 20:44, 4] * 0.6 - 0.15
    mark = MarkSearch(framed, ground[32:], torch.ones(3)).fixed()
    assert mark.mask[is_frame].all()
    assert not mark.mask[8:-8, 8:-8].any()


def test_a_small_plain_mark_is_found_among_busy_edges():
    """Its outline is a twentieth of a window, and the rest is noise."""
    random = torch.Generator().manual_seed(0)
    ground = 0.1 + 0.8 * torch.rand(40, 3, 32, 32, generator=random).repeat_interleave(2, 2).repeat_interleave(2, 3)
    tagged = plant(ground[:32], "small tag", variant=1)
    is_tag = (tagged != ground[:32]).any(1)
    search, images = MarkSearch(tagged, ground[32:], torch.ones(3)), torch.arange(6)
    assert not (search.moving(images, grow(is_tag[:6], 8)).locate(tagged)[1] < is_tag).any()
    assert MarkSearch(ground[:32], ground[32:], torch.ones(3)).moving(images, grow(is_tag[:6], 8)) is None


def test_covering_keeps_nothing_of_what_was_there_and_all_of_the_rest():
    masks = IMAGES[:4, 0] > 0.97
    assert (grow(masks).numpy() == ndimage.binary_dilation(masks, np.ones((1, 3, 3)))).all()
    holes = grow(masks)[:, None].expand(-1, 3, -1, -1)
    covered = cover(IMAGES[:4], grow(masks))
    assert covered.equal(cover(IMAGES[:4].masked_fill(holes, 9), grow(masks)))
    assert covered[~holes].equal(IMAGES[:4][~holes])
    torch.testing.assert_close(cover((~holes) * 0.7, grow(masks)), torch.full_like(covered, 0.7))
