"""Every snapshot stays with its own run, whatever is done with checkpoints, callbacks and folders."""

import random

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint

from hint_lightning import ConfigurationError, HintWarning, StoreError, load_history
from hint_lightning.commands.analyze import _in_training_order
from hint_lightning.storage.store import StoredFile
from tests import tiny
from tests.contract.conftest import NAMES, Case

pytestmark = pytest.mark.filterwarnings("ignore")
VAL = tiny.loader(tiny.patches(24, seed=1), 24)


def train(folder, hint, epochs, checkpoint=None, seed=0):
    """Train in the one folder, and give the checkpoint of each epoch."""
    saver = ModelCheckpoint(folder / f"saved-{len(list(folder.iterdir()))}", "{epoch}", save_top_k=-1)
    options = {"enable_checkpointing": True, "max_epochs": epochs, "limit_train_batches": 1, "num_sanity_val_steps": 0}
    tiny.fit(folder, [hint, saver], tiny.Module(tiny.network(seed=seed)), VAL, checkpoint, **options)
    return sorted(folder.glob(f"{saver.dirpath.rpartition('/')[2]}/*.ckpt"))


def of_training(history):
    """A stamp's seconds make it unique."""
    return [stamp for stamp in history.stamps if stamp.stage == "fit"]


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_runs_resumes_and_evaluations_in_one_folder(tmp_path, seed):
    rng, known, hint = random.Random(seed), {}, tiny.hint()
    for turn, action in enumerate(["new", *rng.sample(["new", "evaluate", "evaluate", *["resume"] * 4], 7)]):
        hint = rng.choice([hint, tiny.hint(), tiny.hint(permutations=8)])
        path = None if action == "new" else rng.choice(list(known))
        before, baseline, run = known.get(path, ([], None, None))
        if action == "evaluate":
            on_top = of_training(load_history(tmp_path))
            tiny.trainer(tmp_path, [hint]).validate(tiny.Module(), VAL, ckpt_path=path, verbose=False)
            assert of_training(load_history(tmp_path)) == on_top
            assert (hint.history[-1].epoch, hint.history[-1].step) == (before[-1].epoch, before[-1].step)
            assert StoredFile.read(hint.history.series.files()[-1]).origin.run == run
            continue
        saved = train(tmp_path, hint, len(before) + 2, path, seed=turn)
        stored = load_history(tmp_path)
        assert stored.stamps == hint.history.stamps
        assert [stamp.step for stamp in stored.stamps] == sorted(stamp.step for stamp in stored.stamps)
        assert of_training(stored)[:-2] == before
        files = [*stored.series.files(), *stored.series.baseline_files()]
        (identity,) = {StoredFile.read(file).origin.run for file in files}
        if path is None:
            assert identity not in {run for _, _, run in known.values()}
        else:
            assert (identity, stored.baseline.stamp) == (run, baseline)
        for count, checkpoint in enumerate(saved, len(before) + 1):
            known[checkpoint] = of_training(stored)[:count], stored.baseline.stamp, identity


@pytest.mark.parametrize("name", NAMES)
def test_a_changed_option_goes_on_with_the_run_and_says_so(name, tmp_path):
    case, options = Case(name, tmp_path), {"limit_train_batches": 1}
    case.fit(first := case.callback(), max_epochs=1, **options).save_checkpoint(tmp_path / "a.ckpt")
    with pytest.warns(HintWarning, match="other options"):
        case.fit(second := case.callback(seed=3, dirpath=tmp_path / "new"), ckpt_path=tmp_path / "a.ckpt", **options)
    assert second.history.stamps[:-1] == first.history.stamps
    assert second.history.lineage.run == first.history.lineage.run
    assert any("other options" in note for note in second.history[-1].stamp.notes)


def test_a_name_keeps_its_history_and_a_new_name_starts_one(tmp_path):
    (path,) = train(tmp_path, tiny.hint(name="a"), 1)
    for name, epochs, words in (("a", [0, 1], "other options"), ("b", [1], "no history for 'hint/b'.*'a'")):
        with pytest.warns(HintWarning, match=words):
            train(tmp_path, hint := tiny.hint(name=name, threshold=0.4), 2, path)
        assert [stamp.epoch for stamp in hint.history.stamps] == epochs


def test_a_callback_that_validated_another_model_starts_afresh(tmp_path):
    tiny.trainer(tmp_path, [hint := tiny.hint()]).validate(tiny.Module(), VAL, verbose=False)
    with pytest.warns(HintWarning, match="superseded-1"):
        train(tmp_path, hint, 1, seed=1)
    assert [stamp.stage for stamp in load_history(tmp_path).stamps] == ["fit"]


def test_a_run_that_was_set_aside_is_not_read_or_continued_as_the_newer_one(tmp_path):
    trainer = tiny.fit(tmp_path, [first := tiny.hint()], val=VAL, max_epochs=1)
    opened = load_history(tmp_path)
    saved = train(tmp_path, second := tiny.hint(), 1, seed=1)
    with pytest.raises(StoreError, match="Another run"):
        opened[0]
    with pytest.warns(HintWarning, match="joins its own"):
        trainer.test(trainer.lightning_module, VAL, verbose=False)
    with pytest.warns(HintWarning, match="may be of another run"):
        trainer.test(tiny.Module(), VAL, verbose=False)
    assert load_history(tmp_path).stamps == second.history.stamps
    assert load_history(tmp_path / "hint" / "superseded-1").stamps == first.history.stamps
    assert first.history.stamps[:-2] == opened.stamps
    trainer.save_checkpoint(saved[0].with_name("other.ckpt"))
    assert "lineage" in torch.load(saved[0], weights_only=True)["callbacks"][second.state_key]
    with pytest.raises(ConfigurationError, match="of two runs"):
        _in_training_order(saved[0].parent)


class RawOptimizer(tiny.Module):
    """Its steps pass Lightning by, so ``global_step`` stays 0."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers(use_pl_optimizer=False)
        optimizer.zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        optimizer.step()


def test_a_run_whose_global_step_stays_zero_is_resumed_and_evaluated_like_any_other(tmp_path):
    first = tiny.hint(strict=True)
    end_of_epoch = LambdaCallback(
        on_train_epoch_end=lambda trainer, module: trainer.save_checkpoint(tmp_path / f"{trainer.current_epoch}.ckpt")
    )
    assert tiny.fit(tmp_path, [first, end_of_epoch], RawOptimizer(), VAL).global_step == 0
    tiny.fit(tmp_path, [tiny.hint(strict=True)], RawOptimizer(), VAL, tmp_path / "0.ckpt", max_epochs=3)
    evaluation = tiny.trainer(tmp_path, [tiny.hint(strict=True)])
    evaluation.validate(RawOptimizer(), VAL, ckpt_path=tmp_path / "0.ckpt", verbose=False)
    history = load_history(tmp_path)
    assert [(stamp.label, stamp.step) for stamp in history.stamps] == [("0", 3), ("1", 6), ("2", 9), ("0", 3)]
    assert (history.stamps[0], history.baseline.stamp) == (first.history.stamps[0], first.history.baseline.stamp)
    assert history.stamps[1] != first.history.stamps[1]
    assert len(history.curves("net.late", baseline=True).stamps) == 4
