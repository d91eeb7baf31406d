from hint_lightning import ConceptHierarchy
from hint_lightning.reporting.hint_tables import indented


def test_a_second_parent_does_not_adopt_the_rows_after_it():
    links = {"animal": ["mammal"], "mammal": ["dog", "wolf"], "pet": ["dog", "parrot"]}
    hierarchy = ConceptHierarchy.from_dict(links, classes=["dog", "wolf", "parrot"])
    assert indented(hierarchy) == ["animal", "· mammal", "pet", "· dog", "wolf (under mammal)", "parrot (under pet)"]


def test_every_indented_row_lies_within_the_row_that_it_hangs_from():
    hierarchy = ConceptHierarchy.imagenet()
    branch = []
    for label, concept in zip(indented(hierarchy), hierarchy.concepts, strict=True):
        classes = set(hierarchy.classes_of(concept))
        branch = [*branch[: label.count("·")], classes]
        assert len(branch) == label.count("·") + 1
        assert all(classes <= above for above in branch)
