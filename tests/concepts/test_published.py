"""Files shaped like those that data sets publish, made from random trees whose groups are known."""

import json
import random

import networkx as nx
import pytest
import yaml

from hint_lightning.concepts import as_hierarchy
from hint_lightning.core.errors import ConfigurationError, HintWarning
from tests.concepts.test_files import CLASSES, FILES, MAPPING, OUTLINE, read

RANKS = ["kingdom", "family", "genus", "name"]


class Tree:
    """Four levels of one-word names. A group may hold a single child."""

    def __init__(self, seed):
        self.rng, self.graph = random.Random(seed), nx.DiGraph()
        names = (f"w{number}" for number in self.rng.sample(range(10_000), 200))
        self.roots = level = [next(names), next(names)]
        for _ in RANKS[1:]:
            edges = [(up, next(names)) for at, up in enumerate(level) for _ in range(self.rng.randint(1 + (not at), 3))]
            self.graph.add_edges_from(edges)
            level = [child for _, child in edges]
        self.classes = level
        self.parent = {child: parent for parent, child in self.graph.edges}
        self.ids = {name: f"/m/{number}x" for number, name in enumerate(self.graph)}

    def path(self, name):
        return [*self.path(self.parent[name]), name] if name in self.parent else [name]

    def shuffled(self, record):
        return dict(self.rng.sample(list(record.items()), len(record)))

    def outline(self, line):
        names = (name for root in self.roots for name in nx.dfs_preorder_nodes(self.graph, root))
        return "".join(line(len(self.path(name)) - 1, name) + "\n" for name in names)

    def nodes(self, names, name_key, children_key):
        return [
            {"rank": "node", name_key: name, "size": 3}
            | ({children_key: self.nodes(self.graph[name], name_key, children_key)} if self.graph[name] else {})
            for name in names
        ]

    def species(self):
        """A record for each class, with its ranks and unrelated fields in one random order."""
        fields = list(self.shuffled(dict.fromkeys([*RANKS, "id", "common_name", "image_dir_name", "icon", "rare"])))
        records = [
            dict(zip(RANKS, self.path(name), strict=True))
            | {"id": at, "common_name": f"beast {at // 2}", "image_dir_name": f"{at}_{name}"}
            | {"icon": f"icons/{name}.jpg", "rare": self.rng.choice(["yes", "no"])}
            for at, name in enumerate(self.classes)
        ]
        return [{field: record[field] for field in fields} for record in records]


def table(records):
    return "".join(",".join(map(str, row)) + "\n" for row in [records[0], *(record.values() for record in records)])


def marked(mark, gap, first=0):
    return lambda t: t.outline(lambda depth, name: (mark * (depth + first) + gap).lstrip() + name)


def nested(name_key, children_key):
    return lambda t: json.dumps(t.nodes(t.roots, name_key, children_key))


def with_parents(t, field, parent):
    return [
        t.shuffled({"id": t.ids[name], "name": name, field: parent(t.parent.get(name)), "split": "train", "rgb": [1]})
        for name in t.graph
    ]


FORMS = {
    "parent_child.txt": lambda t: "".join(f"{parent} {child}\n" for parent, child in t.graph.edges),
    "child_parent.txt": lambda t: "# is a\n" + "".join(f"{child}  {parent}\n" for parent, child in t.graph.edges),
    "headed_spaces.csv": lambda t: "parent child\n" + "".join(f"{up} {child}\n" for up, child in t.graph.edges),
    "dashes.txt": marked("--", " "),
    "tight_dash.txt": marked("-", ""),
    "spaced_dashes.txt": marked("- ", ""),
    "stars.txt": marked("*", " ", first=1),
    "headings.txt": marked("#", " ", first=1),
    "dots.txt": marked("..", ""),
    "arrows.txt": marked(">", " "),
    "open_images.json": nested("LabelName", "Subcategory"),
    "any_keys.json": nested("Titel", "Arten"),
    "wrapped.yaml": lambda t: yaml.safe_dump({"version": 2, "tree": t.nodes(t.roots, "text", "items")}),
    "audioset.json": lambda t: json.dumps(
        [
            {"id": t.ids[name], "name": name, "description": f"A {name}.", "examples": ["a", "a"]}
            | {"child_ids": [t.ids[child] for child in t.graph[name]]}
            for name in t.graph
        ]
    ),
    "parent_id.json": lambda t: json.dumps(with_parents(t, "parentId", lambda name: t.ids.get(name, -1))),
    "parents.json": lambda t: json.dumps(with_parents(t, "parents", lambda name: [name] if name else [])),
    "supercategory.json": lambda t: json.dumps(with_parents(t, "supercategory", lambda name: name)),
    "by_id.json": lambda t: json.dumps({r.pop("id"): r for r in with_parents(t, "parent", t.ids.get)}),
    "inaturalist.json": lambda t: json.dumps({"images": [{"id": 1, "file_name": "a"}], "categories": t.species()}),
    "species.csv": lambda t: table(t.species()),
    "repeated_rows.csv": lambda t: table(t.species() * 2),
    "no_root.json": lambda t: json.dumps(
        {"LabelName": None, "Subcategory": t.nodes(t.roots, "LabelName", "Subcategory")}
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_group_has_its_classes(tmp_path, name):
    for seed in range(10):
        tree = Tree(seed)
        text = FORMS[name](tree)
        for classes in (tree.rng.sample(tree.classes, len(tree.classes)), None):
            hierarchy = read(tmp_path, name, text, classes)
            assert list(hierarchy.classes) == (classes or tree.classes), seed
            assert {concept: hierarchy.parents(concept) for concept in hierarchy.concepts} == {
                node: tuple(tree.graph.predecessors(node)) for node in tree.graph
            }, seed


@pytest.mark.parametrize("name", ["parent_child.txt", "child_parent.txt", "open_images.json", "audioset.json"])
def test_a_file_may_cover_more_than_the_data_set(tmp_path, name):
    tree = Tree(0)
    classes = [*tree.classes[:2], tree.parent[tree.classes[-1]]]
    with pytest.warns(HintWarning, match="no classes and have none under them"):
        hierarchy = read(tmp_path, name, FORMS[name](tree), classes)
    assert set(hierarchy.concepts) == {above for one in classes for above in tree.path(one)}
    assert [hierarchy.classes_of(root) for root in tree.roots] == [[0, 1], [2]]


@pytest.mark.parametrize("name", ["audioset.json", "parent_id.json"])
def test_classes_may_go_by_id(tmp_path, name):
    tree = Tree(1)
    hierarchy = read(tmp_path, name, FORMS[name](tree), [tree.ids[name] for name in tree.classes])
    assert [hierarchy.parents(name) for name in hierarchy.classes] == [(tree.parent[name],) for name in tree.classes]


COCO = [
    {"supercategory": group, "color": [9, 9, 9], "isthing": at % 2, "id": at + 1, "name": name, "split": "ab"[at % 2]}
    for at, (name, group) in enumerate(
        [("person", "person"), ("car", "vehicle"), ("bus", "vehicle"), ("cat", "animal"), ("dog", "animal")]
    )
]
FRUIT = "gala,0,apple,0,img/gala\nfuji,1,apple,0,img/fuji\nbosc,2,pear,1,img/bosc\nanjou,3,pear,1,img/anjou\n"
PARTS = {
    "LabelName": "car",
    "Part": [{"LabelName": "wheel"}],
    "Subcategory": [{"LabelName": n} for n in ("van", "cab")],
}


@pytest.mark.parametrize(
    ("name", "text", "classes", "groups"),
    [
        ("a.json", json.dumps({"info": {}, "categories": COCO}), None, {"vehicle": [1, 2], "animal": [3, 4]}),
        ("a.json", json.dumps({"name": "set", "categories": COCO}), None, {"vehicle": [1, 2], "animal": [3, 4]}),
        ("a.yaml", "tree: [{id: 1, name: oak}]\nbird: [{id: 2, name: owl}]", None, {"tree": [0], "bird": [1]}),
        ("a.csv", "group,subgroup,name\nM,a,\nN,b,x\nN,c,y\n", None, {"M": [0], "N": [1, 2], "b": [1], "c": [2]}),
        ("a.json", json.dumps(PARTS), None, {"car": [0, 1]}),
        ("a.csv", FRUIT, ["gala", "fuji", "bosc", "anjou"], {"apple": [0, 1], "pear": [2, 3]}),
        ("a.csv", "Class (str),No,Group (str),Group ID,Icon\n" + FRUIT, None, {"apple": [0, 1], "pear": [2, 3]}),
        ("a.csv", "group,name\ndog,\ndog,pug\ndog,husky\ncar,\ncar,van\n", None, {"dog": [0, 1], "car": [2]}),
        ("a.csv", "name,group id\na,7\nb,7\nc,8\n", None, {"7": [0, 1], "8": [2]}),
        (
            "a.csv",  # the same again in another language
            "species,family,Art,Familie\nowl,birds,Eule,Vögel\ntit,birds,Meise,Vögel\ncod,fish,Dorsch,Fische\n",
            None,
            {"birds": [0, 1], "fish": [2]},
        ),
        (
            "a.csv",
            "name,group\nowl,bird\ntit,bird\ncod,fish\n",
            ["1.cod", "2.owl", "3.tit"],
            {"bird": [1, 2], "fish": [0]},
        ),
        ("a.txt", "11 1\n12 1\n13 2\n", ["013", "012", "011"], {"1": [1, 2], "2": [0]}),
        ("a.json", '{"0": ["owl", "tit"], "1": ["cod", "eel"]}', None, {"0": [0, 1], "1": [2, 3]}),
        ("a.yaml", "labels: [tag, sticker]\ntools: [saw]", None, {"labels": [0, 1], "tools": [2]}),
        ("a.txt", "1 0\n2 0\n3 1\n4 1\n", None, {"0": [0, 1, 2], "1": [1, 2]}),
        ("a.txt", "pug dog\nhusky dog\ncar thing\n", ["car", "husky", "pug"], {"dog": [1, 2], "thing": [0]}),
        ("a.txt", "fish\n-- tench, Tinca\n--carp, Cyprinus\n", None, {"fish": [0, 1]}),
        ("a.yaml", "parent: [mother, father]\nchildren: [boy, girl]", None, {"parent": [0, 1], "children": [2, 3]}),
        (
            "a.csv",  # a bird and a plant share their genus's name
            "name,kingdom,genus\ngannet,animal,morus\nwolf,animal,canis\nmulberry,plant,morus\n",
            None,
            {"animal": [0, 1], "plant": [2], "morus": [0, 2], "canis": [1]},
        ),
    ],
)
def test_nothing_else_becomes_a_group(tmp_path, name, text, classes, groups):
    hierarchy = read(tmp_path, name, text, classes)
    assert {c: hierarchy.classes_of(c) for c in hierarchy.concepts if c not in hierarchy.classes} == groups


@pytest.mark.parametrize("name", ["outline.txt", "drawn.txt", "pairs.csv", "flat.json", "lists.yaml"])
@pytest.mark.parametrize("form", ["```\n{}\n```\n", "Here it is:\n\n```text\n{}\n```\nThat is all\n", "```\n{}"])
def test_a_code_fence_is_no_concept(tmp_path, name, form):
    assert sorted(read(tmp_path, name, form.format(FILES[name])).concepts) == sorted({*MAPPING, *CLASSES})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "husky\npug\nsea gull\n"),
        ("a.txt", "Quercus alba\nQuercus rubra\nBison bison\n"),
        ("a.txt", "n01 husky\nn02 pug\nn03 car\n"),
        ("a.txt", "1. animal\n1.1. sea gull\n1.2. dog\n"),
        ("a.txt", "animal > dog > pug\nanimal > dog > husky\n"),
        ("a.txt", OUTLINE.replace("  ", "%")),
        ("a.csv", "name\nhusky\npug\n"),
        ("a.csv", "id,name,images\n0,husky,50\n1,pug,50\n2,car,50\n"),
        ("a.csv", "wnid,name\nn01,husky\nn02,pug\nn03,car\n"),
        ("a.json", '["husky", "pug"]'),
        ("a.json", '{"0": ["n00000001", "husky"], "1": ["n00000002", "pug"]}'),
        ("a.json", '{"depths": [3, 3], "id2label": {"0": "husky", "1": "pug"}}'),
        ("a.json", '{"classes": ["husky", "pug"]}'),
        ("a.yaml", "train: images/a\nnames:\n  0: husky\n  1: pug\n"),
        ("a.yaml", "train: [a, b]\nnc: 2\nnames: [husky, pug]\n"),
        ("a.txt", "".join(f"n{at:08d}\tword {at % 39}\n" for at in range(40))),
        ("a.json", '{"0": "husky", "1": "pug"}'),
        ("a.json", '{"categories": [{"id": 1, "name": "husky"}, {"id": 2, "name": "pug"}]}'),
    ],
)
def test_a_file_without_groups_shows_its_first_lines(tmp_path, name, text):
    for classes in (None, CLASSES):
        with pytest.raises(ConfigurationError, match=r"has no groups|is a header") as error:
            read(tmp_path, name, text, classes)
        assert text.split()[0] in str(error.value)


@pytest.mark.parametrize("line", ["n{0:08d} word {0}, other {0}", "/a/place_{0} {0}"])
def test_a_list_is_refused_as_one_and_not_for_its_header(tmp_path, line):
    with pytest.raises(ConfigurationError, match="reads as a list of classes"):
        read(tmp_path, "a.txt", "\n".join(line.format(label) for label in range(9)))


def test_a_misspelt_group_is_not_left_out_as_a_foreign_class(tmp_path):
    text = "animal: [mamal, owl]\nmammal: [cat, dog]"
    classes = ["cat", "dog", "owl"]
    with pytest.raises(ConfigurationError, match=r"Ambiguous name 'mamal'.*the group 'mammal'"):
        read(tmp_path, "a.yaml", text, classes)
    assert read(tmp_path, "a.yaml", text.replace("mamal", "mammal"), classes).classes_of("animal") == [0, 1, 2]


def test_a_row_of_totals_is_no_class_of_the_data_set(tmp_path):
    hierarchy = read(tmp_path, "a.csv", "name,group\nowl,bird\ntit,bird\ncod,fish\nTotal,3\n")
    with pytest.warns(HintWarning, match="left out: 'Total'"):
        assert as_hierarchy(hierarchy, ["cod", "owl", "tit"]).concepts == ("fish", "cod", "bird", "owl", "tit")


def node_bomb():
    levels = (f"- &n{at} {{title: t{at}, sub: [{', '.join([f'*n{at - 1}'] * 9)}]}}" for at in range(1, 12))
    return "\n".join(["- &n0 {title: t0}", *levels])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"t": "a", "x": [{"t": "b"}], "y": [{"t": "c"}]}', "Cannot tell which of 'x', 'y' holds"),
        ("a.json", '{"t": "a", "x": [{"t": "b"}, {"u": "c"}]}', "not every record has 't'"),
        ("a.json", '{"t": "a", "x": [{"t": "b"}, null]}', "must be text or a number"),
        ("a.json", '{"t": "a", "x": [' * 70 + '"b"' + "]}" * 70, "more than 64 levels"),
        (
            "a.json",
            json.dumps([*COCO, {"id": 9, "supercategory": "animal", "split": "a"}]),
            "has 'animal'.* but no name",
        ),
        ("a.csv", "name,kingdom,genus\na,K,g\nb,K,h\nc,K,h\nc,K,g\n", "Cannot tell the order of the columns"),
        ("a.yaml", node_bomb(), "more than 500,000 entries"),
        ("a.csv", "name,group\nperson,person\nrider,person\ncar,vehicle\n", "'person': it is a class and a group"),
    ],
    ids=lambda value: value[:20],
)
def test_unclear_records_are_refused(tmp_path, name, text, message):
    with pytest.raises(ConfigurationError, match=message):
        read(tmp_path, name, text)
