import ast

from tests.mutants import MUTANTS, ROOT


def test_each_mutant_applies_to_one_place_and_names_tests_that_exist():
    for mutant in MUTANTS:
        text = mutant.source(ROOT).read_text()
        assert text.count(mutant.right) == 1, mutant
        assert ast.dump(ast.parse(text.replace(mutant.right, mutant.wrong))) != ast.dump(ast.parse(text)), mutant
        assert all((ROOT / name).is_file() for name in mutant.test_files()), mutant
