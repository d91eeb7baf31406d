"""Photographs, a pretrained ResNet-50, and a small CNN trained from scratch."""

import pandas
import pytest
import timm
import torch
from torch.utils.data import DataLoader, Subset

from hint_lightning import ConceptHierarchy, explain, load_history
from hint_lightning.cli import main
from hint_lightning.data.boxes import boxes_to_masks
from hint_lightning.data.folders import image_folder
from hint_lightning.metrics import BoxAccuracy, PointingGame


@pytest.mark.release
def test_dog_emerges_and_animal_beats_its_controls(shared_data, tmp_path):
    assert main(["demo", "--data", str(shared_data / "tiny-imagenet-20"), "--logdir", str(tmp_path)]) == 0
    history = load_history(tmp_path)
    first, last = (history[index].result.score("animal") for index in (0, -1))
    assert last.selectivity >= max(0.75, first.high)
    assert last.beats_controls
    assert last.readability_beats_controls
    assert history.changes(history.layers[-1])["animal"].verdict == "stronger"
    events = {event.concept: event.kind for event in history.events(history.layers[-1])}
    assert (events["animal"], events["dog"]) == ("start", "emerged")  # colour gives animals away to random filters


@pytest.mark.release
@pytest.mark.parametrize(("network", "layer", "images"), [("resnet18", "layer4.0", 300), ("resnet50", "layer3.5", 600)])
def test_masks_lie_on_the_mammal_the_bird_and_the_vehicle(shared_data, network, layer, images):
    root, hierarchy = shared_data / "imagenet-sample", ConceptHierarchy.imagenet()
    model, fit = timm.create_model(f"{network}.a1_in1k", pretrained=True), image_folder(root / "fit", 224)
    concepts = ["mammal", "bird", "vehicle"]
    result = explain(model, DataLoader(fit, 8), layers=layer, hierarchy=hierarchy, concepts=concepts, max_images=images)
    val, table = image_folder(root / "val", 224, classes=fit.classes), pandas.read_csv(root / "boxes.csv", index_col=0)
    shown, leads = {}, []
    for concept in concepts:
        rows = [row for row, label in enumerate(val.targets) if label in hierarchy.classes_of(concept)][:24]
        shown[concept], _ = next(iter(DataLoader(Subset(val, rows), 24)))
        boxes = [table.loc[[val.samples[row][0].removeprefix(f"{root}/")], "x_min":].to_numpy() for row in rows]
        truth = torch.nn.utils.rnn.pad_sequence([torch.tensor(own).float() for own in boxes], batch_first=True)
        maps = result.result.concept_maps(model, shown[concept], concept)
        masks, whole = boxes_to_masks(truth, (224, 224)), torch.tensor([0.0, 0, 224, 224]).expand(len(rows), 4)
        pointed, boxed = (
            PointingGame()(maps, masks),
            BoxAccuracy()(result.result.locate(model, shown[concept], concept), truth),
        )
        assert pointed >= 0.85
        assert boxed >= 0.5
        leads.append([pointed - masks[:, 112, 112].float().mean(), boxed - BoxAccuracy()(whole, truth)])
    # Objects are large and central, so the centre and the whole image come near those bars, or pass them.
    assert torch.tensor(leads).mean(0).min() > 0.03, leads
    on_birds, on_vehicles = (result.result.concept_maps(model, shown[c], "bird") > 0.5 for c in ("bird", "vehicle"))
    assert on_birds.sum() > 10 * on_vehicles.sum()
