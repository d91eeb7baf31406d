from dataclasses import replace

import pytest

from hint_lightning import ConfigurationError, History, load_history, save_circuit, trace_circuit
from hint_lightning.hint.circuits.files import saved_circuits
from hint_lightning.language.naming.neuron_name import NeuronName
from tests import tiny


@pytest.fixture(scope="module")
def circuit():
    found = trace_circuit(tiny.network(), tiny.loader(), "dog", ["early", "late"], tiny.HIERARCHY, progress=False)
    return replace(found, names={"late": {found.nodes["late"][0]: NeuronName(("fur",), (0.5,), 0.6, True)}})


def saved(folder):
    history = load_history(folder)
    return saved_circuits(history.series, history.stamps)


@pytest.mark.filterwarnings("ignore")
def test_a_circuit_comes_back_whole_and_stays_with_its_own_run(circuit, tmp_path):
    tiny.fit(tmp_path, [hint := tiny.hint(baseline=False)])
    assert saved(tmp_path) == ([], [])
    save_circuit(replace(circuit, images=0), hint.history)
    save_circuit(circuit, tmp_path)
    save_circuit(circuit, tmp_path, snapshot=0).write_bytes(b"cut off")
    ((index, found),), (problem,) = saved(tmp_path)
    assert (index, "circuit-000002.safetensors is damaged" in problem) == (1, True)
    for name in ("concept", "nodes", "reliance", "edges", "images", "other_images", "names"):
        assert getattr(found, name) == getattr(circuit, name)
    assert found.crops["early"].pixels.equal(circuit.crops["early"].pixels)
    with pytest.raises(ConfigurationError, match="index below 2"):
        save_circuit(circuit, tmp_path, snapshot=2)

    tiny.fit(tmp_path, [tiny.hint(baseline=False)])  # another run in the same folder
    assert saved(tmp_path)[0] == []


def test_what_cannot_be_saved_is_refused(circuit):
    with pytest.raises(ConfigurationError, match="no snapshot on disk"):
        save_circuit(circuit, History())
    with pytest.raises(ConfigurationError, match="what trace_circuit gives"):
        save_circuit("dog", History())
