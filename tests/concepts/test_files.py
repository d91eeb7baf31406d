import json

import pytest

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.errors import ConfigurationError

CLASSES = ["husky", "pug", "sea gull", "car", "bus"]
MAPPING = {"animal": ["dog", "sea gull"], "dog": ["husky", "pug"], "vehicle": ["car", "bus"]}
EXPECTED = {"animal": [0, 1, 2], "dog": [0, 1], "vehicle": [3, 4]} | {name: [at] for at, name in enumerate(CLASSES)}

PAIRS = "husky,dog\npug,dog\ndog,animal\nsea gull,animal\ncar,vehicle\nbus,vehicle\n"
LEVELS = "animal,dog,husky\nanimal,dog,pug\nanimal,sea gull,\nvehicle,car,\nvehicle,bus,\n"
OUTLINE = "animal\n  dog\n    husky\n    pug\n  sea gull\nvehicle\n  car\n  bus\n"
ROWS = [line.split(",") for line in PAIRS.splitlines()]


def mirrored(table):
    return "".join(",".join(line.split(",")[::-1]) + "\n" for line in table.splitlines())


def named(name):
    return {"name": name, "children": [named(child) for child in MAPPING.get(name, [])]}


FILES = {
    "flat.json": json.dumps(MAPPING),
    "nested.json": '{"animal": {"dog": ["husky", "pug"], "sea gull": null}, "vehicle": {"car": {}, "bus": []}}',
    "child_to_parent.json": json.dumps(dict(ROWS)),
    "named.json": json.dumps([named("animal"), named("vehicle")]),
    "records.json": json.dumps([{"parent": parent, "child": child} for child, parent in ROWS]),
    "lists.yaml": "# mine\n- animal:\n  - dog: [husky, pug]\n  - sea gull\n- vehicle: [car, bus]\n",
    "keys.YML": "animal:\n  dog:\n    husky:\n    pug: ~\n  sea gull: null\nvehicle: [car, bus]\n",
    "anchors.yaml": "dog: &breeds [husky, pug]\nanimal: {<<: {dog: *breeds}, sea gull: }\nvehicle: [car, bus]\n",
    "pairs.csv": "child,parent\n" + PAIRS,
    "bare.csv": PAIRS,
    "parent_first.csv": "Parent,Child\n" + mirrored(PAIRS),
    "bare_parent_first.csv": mirrored(PAIRS),
    "roots.csv": "child,parent\n" + PAIRS + "animal,\nvehicle,None\n",
    "semicolons.csv": "sep=;\nOur classes, as of May\n;\n Child ; Parent\n" + PAIRS.replace(",", " ; ") + ";\n",
    "tabs.tsv": PAIRS.replace(",", "\t"),
    "tabs.txt": "Our classes\n\n" + PAIRS.replace(",", "\t"),
    "notes.csv": "child,parent,why\n" + PAIRS.replace("\n", ',"seen, twice"\n'),
    "ids.csv": "id,name,parent_id\n1,animal,\n2,dog,1\n3,husky,2\n4,pug,2\n5,sea gull,1\n6,vehicle,\n7,car,6\n8,bus,6",
    "levels.csv": "Level 1,Level 2,Level 3,Seen by\n" + LEVELS.replace("\n", ",me\n"),
    "bare_levels.csv": LEVELS,
    "fine_first.csv": "species,family,kingdom\n" + mirrored(LEVELS),
    "grandparents.csv": "child,parent,grandparent\n" + mirrored(LEVELS),
    "pandas.csv": ",coarse,middle,fine\n" + "".join(f"{at},{row}\n" for at, row in enumerate(LEVELS.splitlines())),
    "repeats.csv": LEVELS.replace("gull,", "gull,sea gull") + LEVELS,
    "merged_cells.csv": "animal,dog,husky\n,,pug\n,sea gull,\nvehicle,car,\n,bus,\n",
    "stairs.csv": OUTLINE.replace("  ", ","),
    "outline.txt": OUTLINE,
    "tabbed.txt": OUTLINE.replace("  ", "\t"),
    "titled.txt": "Our classes\n===========\n\n" + OUTLINE,
    "bullets.txt": "- animal:\n  * dog\n    - husky\n    - pug\n  * sea gull\n# more\n- vehicle\n  * car\n  * bus",
    "drawn.txt": "animal\n├── dog\n│   ├── husky\n│   └── pug\n└── sea gull\nvehicle\n|-- car\n`-- bus\n",
}
HABITS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", " \n\n"),
    "spelling": lambda text: text.replace("sea gull", "Sea_Gull").replace("dog", "DOG", 1),
}


def read(tmp_path, name, text, classes=None):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return ConceptHierarchy.from_file(tmp_path / name, classes)


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(tmp_path, name):
    for habit, change in HABITS.items():
        for classes in (CLASSES, None):
            hierarchy = read(tmp_path, name, change(FILES[name]), classes)
            assert len(hierarchy.concepts) == len(EXPECTED), habit
            for concept, labels in EXPECTED.items():
                expected = {hierarchy.resolve(CLASSES[label]) for label in labels}
                assert {hierarchy.classes[label] for label in hierarchy.classes_of(concept)} == expected, habit


def test_an_unusual_header_needs_the_classes(tmp_path):
    text = "Rasse,Gruppe\n" + PAIRS
    assert read(tmp_path, "a.csv", text, CLASSES) == ConceptHierarchy.from_dict(MAPPING, CLASSES)
    with pytest.raises(ConfigurationError, match="Cannot tell whether the row 'Rasse', 'Gruppe' is a header"):
        read(tmp_path, "a.csv", text)


@pytest.mark.parametrize(
    ("name", "text", "classes"),
    [
        ("a.yaml", "on: [no, 007, 1.10, null, 2024-01-01, 1:30]", ["no", "007", "1.10", "null", "2024-01-01", "1:30"]),
        ("a.json", '{"on": [1.10, "007"]}', ["1.10", "007"]),
        ("a.csv", 'child,parent\n007,on\nNA,on\n"a, b",on\n=1+1,on\n猫,on', ["007", "NA", "a, b", "=1+1", "猫"]),
        ("a.txt", "on\n  tench, Tinca\n  -1\n  <b>/x", ["tench, Tinca", "-1", "<b>/x"]),
    ],
)
def test_names_stay_text(tmp_path, name, text, classes):
    assert read(tmp_path, name, text, classes).children("on") == tuple(classes)
    assert read(tmp_path, name, text).children("on") == tuple(classes)


def alias_bomb(leaf):
    levels = (f"l{level}: &l{level} [{', '.join([f'*l{level - 1}'] * 9)}]" for level in range(1, 12))
    return "\n".join([f"l0: &l0 {leaf}", *levels])


BAD_FILES = [
    ("a.xlsx", "", "The suffix of a hierarchy file must be one of '.json'"),
    ("a.csv", PAIRS.encode("utf-16"), "not UTF-8 text"),
    ("a.csv", " \n", "is empty"),
    ("a.csv", "child,parent\n", "is empty"),
    ("a.csv", PAIRS.replace(",", " "), "reads as a list of classes"),
    ("a.csv", PAIRS.replace("pug", '"pug'), "a quote is not closed"),
    ("a.csv", PAIRS.replace("husky", "huski"), "Unknown class 'huski'. Nearest names: 'husky'"),
    ("a.csv", "child,parent\n" + PAIRS + "animal,pug\n", "has a cycle"),
    ("a.csv", "child,parent\n,dog\npug,dog", "has the parent 'dog' but no child"),
    ("a.json", '{"dog": ["pug",]}', "not valid JSON.*line 1"),
    ("a.json", '{"dog": ["pug"], "dog": ["husky"]}', "Duplicate name 'dog': it is a key twice"),
    ("a.yaml", "dog: [pug]\ndog: [husky]", "Duplicate name 'dog': it is a key twice"),
    ("a.yaml", "dog:\n\t- pug", "not valid YAML.*line 2"),
    ("a.yaml", "dog: &dog [*dog]", "not valid YAML.*recursive"),
    ("a.yaml", "[a, b]: [pug]", "must be text or a number"),
    ("a.txt", "animal\n    dog\n  pug", "Uneven indentation: 'pug' in line 3"),
    ("a.txt", "".join(f"{' ' * level}c{level}\n" for level in range(65)), "more than 64 levels"),
    ("a.json", "[" * 100_000, "more than 64 levels"),
    ("a.yaml", "[" * 500, "more than 64 levels"),
    ("a.yaml", alias_bomb("[pug]"), "more than 500,000 entries"),
    ("a.yaml", alias_bomb("[]"), "more than 500,000 entries"),
    ("a.txt", "a\n" * 500_001, "more than 500,000 entries"),
    ("a.csv", "a,b\n" * 1000 + "a," * 5000, "more than 2,000,000 cells"),
]


@pytest.mark.parametrize(("name", "text", "message"), BAD_FILES, ids=[f"{case[0]} {case[2]}" for case in BAD_FILES])
def test_bad_files_name_the_cause_and_the_file(tmp_path, name, text, message):
    with pytest.raises(ConfigurationError, match=f"{message}.*{name}"):
        read(tmp_path, name, text, CLASSES)


def test_missing_and_oversized_files(tmp_path):
    with pytest.raises(ConfigurationError, match=r"Cannot read the hierarchy: No such file.*a\.json"):
        ConceptHierarchy.from_file(tmp_path / "a.json")
    with pytest.raises(ConfigurationError, match="more than 16,777,216 bytes"):
        read(tmp_path, "a.json", b" " * (2**24 + 1))
