"""Resumes take no second copy, and every history that loads is one line of training."""

import os
import re
import shutil
import uuid

import fsspec
import pytest

from hint_lightning import HintWarning, StoreError
from tests.storage.plain import Job, Words, words

pytestmark = pytest.mark.filterwarnings("ignore:.*not of this run")


@pytest.fixture(params=["hard links", "no hard links", "object store"])
def root(request, tmp_path, monkeypatch):
    def refuse(source, target):
        raise PermissionError("this disk has no links")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse)
    return f"memory://{uuid.uuid4().hex}" if request.param == "object store" else str(tmp_path / "logs")


def count_files(root):
    system, path = fsspec.url_to_fs(root)
    return len({entry.get("ino", name) for name, entry in system.find(path, detail=True).items()})


def requeued(root, times):
    job = Job("a").start(f"{root}/version_0").take_baseline().train()
    for version in range(1, times + 1):
        job = Job("a").start(f"{root}/version_{version}", job.checkpoint()).train()
    return job


def runs_offered(root):
    with pytest.raises(StoreError, match="several runs") as error:
        Words.load(root)
    return re.findall(r"run=(\w+)", str(error.value))


@pytest.mark.filterwarnings("error")
def test_each_snapshot_is_stored_once_and_every_folder_opens(root):
    job = requeued(root, 11)
    expected = [f"a{step}" for step in range(13)]
    assert count_files(root) == 13
    assert words(Words.load(root)) == words(job.archive.history) == " ".join(expected)
    assert words(Words.load(f"{root}/version_3")) == " ".join(expected[:5])


def test_logs_that_have_moved_open_and_resume(root):
    checkpoint = requeued(root, 2).checkpoint()
    system, path = fsspec.url_to_fs(root)
    system.mv(path, f"{path}-moved", recursive=True)
    Job("b").start(f"{root}-moved/version_2", checkpoint).train()
    assert words(Words.load(f"{root}-moved")) == "a0 a1 a2 a3 b4"


def test_with_hard_links_earlier_folders_can_be_deleted(tmp_path):
    requeued(tmp_path, 2)
    shutil.rmtree(tmp_path / "version_0")
    shutil.rmtree(tmp_path / "version_1")
    assert words(Words.load(tmp_path)) == "a0 a1 a2 a3"


def test_without_them_a_missing_folder_is_named():
    root = f"memory://{uuid.uuid4().hex}"
    requeued(root, 2)
    fsspec.filesystem("memory").rm(f"{root}/version_1", recursive=True)
    with pytest.warns(HintWarning, match="lacks 1 of its earlier snapshots.*version_1"):
        assert words(Words.load(root)) == "a0 a1 a3"


def test_a_run_that_goes_on_in_another_store_takes_its_snapshots_along(tmp_path):
    url = f"memory://{uuid.uuid4().hex}"
    Job("b").start(url, requeued(tmp_path / "logs", 1).checkpoint()).train()
    shutil.rmtree(tmp_path / "logs")
    assert words(Words.load(url)) == "a0 a1 a2 b3"


def test_a_job_that_died_before_its_next_checkpoint_is_no_second_run(root):
    first = Job("a").start(f"{root}/version_0").train(2)
    checkpoint = first.checkpoint()
    first.train(1)
    Job("b").start(f"{root}/version_1", checkpoint).train(1)
    Job("c").start(f"{root}/version_2", checkpoint).train(3)
    assert words(Words.load(root)) == "a1 a2 c3 c4 c5"


def test_two_branches_of_one_checkpoint_are_two_runs(root):
    checkpoint = requeued(root, 0).checkpoint()
    for letter in "bc":
        Job(letter).start(f"{root}/{letter}", checkpoint).train(2)
    with pytest.raises(StoreError, match=r"several runs.*/b'.*/c'"):
        Words.load(root)
    assert words(Words.load(f"{root}/b")) == "a0 a1 b2 b3"


def test_runs_that_take_turns_in_one_folder_are_not_copied(root):
    checkpoints = {"a": None, "b": None}
    for letter in "ababab":
        checkpoints[letter] = Job(letter).start(root, checkpoints[letter]).train().checkpoint()
    assert count_files(root) == 6
    assert words(Words.load(root)) == "b1 b2 b3"


@pytest.mark.filterwarnings("error:.*lacks")
@pytest.mark.parametrize("head_start", [0, 2])
def test_two_jobs_in_one_folder_load_apart_and_whole(root, head_start):
    first = Job("a").start(root).take_baseline().train(head_start)
    second = Job("b").start(root).take_baseline()
    for _ in range(2):
        first.train()
        second.train()
    expected = [" ".join(f"a{step}" for step in range(head_start + 3)), "b0 b1 b2"]
    assert [words(job.archive.history) for job in (first, second)] == expected
    assert sorted(words(Words.load(root, run=run)) for run in runs_offered(root)) == expected
    with pytest.raises(StoreError, match="no run 'other'"):
        Words.load(root, run="other")


def test_so_do_two_resumes_of_one_checkpoint(root):
    checkpoint = Job("a").start(root).take_baseline().train().checkpoint()
    jobs = [Job(letter).start(root, checkpoint) for letter in "bc"]
    for job in jobs * 2:
        job.train()
    assert sorted(words(Words.load(root, run=run)) for run in runs_offered(root)) == ["a0 a1 b2 b3", "a0 a1 c2 c3"]


def test_a_baseline_that_is_taken_again_replaces_no_file(tmp_path):
    job = Job("a").start(tmp_path).take_baseline().train()
    first = (tmp_path / "words-baseline.safetensors").read_bytes()
    job.archive.history.baseline = Job("b").take_baseline().archive.history.baseline
    job.train()
    assert words(Words.load(tmp_path)) == "b0 a1 a2"
    assert (tmp_path / "words-baseline.safetensors").read_bytes() == first
