"""Circuits as files beside a run's snapshots, where the explorer finds them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, StoreError
from hint_lightning.hint.circuits.circuit import Circuit, Edge
from hint_lightning.hint.history.history import History
from hint_lightning.hint.pictures.crops import Crops
from hint_lightning.language.naming.neuron_name import NeuronNames
from hint_lightning.storage.files import Place
from hint_lightning.storage.snapshot import Record, Snapshot, Stamp
from hint_lightning.storage.store import Series, StoredFile, read_snapshot, write_snapshot


@dataclass(frozen=True)
class _StoredCircuit:
    """A circuit as a snapshot's result. Its tensors are named by their layer's place among the circuit's layers."""

    circuit: Circuit

    def to_record(self) -> Record:
        circuit = self.circuit
        meta = {name: getattr(circuit, name) for name in ("concept", "edges", "images", "other_images")}
        meta["reliance"] = {layer: list(own.items()) for layer, own in circuit.reliance.items()}
        tensors: dict[str, Tensor] = {}
        for place, (layer, neurons) in enumerate(circuit.nodes.items()):
            if layer in circuit.crops:
                crops = circuit.crops[layer].only(neurons)
                tensors |= {f"{place}/{name}": tensor for name, tensor in vars(crops).items()}
            if layer in circuit.names:
                tensors[f"names/{place}"] = NeuronNames.from_names(circuit.names[layer]).packed
        return Record(meta, tensors)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        meta = record.meta
        reliance = {layer: dict(pairs) for layer, pairs in meta["reliance"].items()}
        layers = list(reliance)
        crops = {}
        for place, layer in enumerate(layers):
            if parts := record.under(place):
                crops[layer] = Crops(**parts)
        circuit = Circuit(
            concept=meta["concept"],
            nodes={layer: list(reliance[layer]) for layer in layers},
            reliance=reliance,
            edges=[Edge(*edge) for edge in meta["edges"]],
            crops=crops,
            images=meta["images"],
            other_images=meta["other_images"],
            names={layers[int(place)]: NeuronNames(packed) for place, packed in record.under("names").items()},
        )
        return cls(circuit)


def save_circuit(circuit: Circuit, run: History | Place, *, snapshot: int = -1) -> Place:
    """Put a circuit into a run's folder, so that the explorer shows it, and give the file's place.

    In a run with ``show_images="nowhere"``, its crops are left out.

    Args:
        circuit: From `trace_circuit`.
        run: A `HintCallback`'s ``history``, or the folder that `load_history` takes.
        snapshot: The index of the snapshot whose weights were traced; by default the last. A later circuit of the
            same concept and snapshot takes this one's place on the page.

    Example:
        >>> from hint_lightning import HintCallback, save_circuit, trace_circuit
        >>> from hint_lightning.synthetic import toy
        >>> toy.fit(HintCallback("net.colours", dirpath="my_run"), learning_rate=0)
        >>> circuit = trace_circuit(toy.network(), toy.loader(), "blue", ["colours", "classes"], progress=False)
        >>> save_circuit(circuit, "my_run").name
        'circuit-000000.safetensors'
    """
    if not isinstance(circuit, Circuit):
        raise ConfigurationError(f"save_circuit takes what trace_circuit gives; got {circuit!r:.80}.")
    history = run if isinstance(run, History) else History.load(run)
    if history.series is None or not history:
        raise ConfigurationError("This history has no snapshot on disk yet, so a circuit has no run to join.")
    if isinstance(snapshot, bool) or snapshot not in range(-len(history), len(history)):
        raise ConfigurationError(f"snapshot must be an index below {len(history)}; got {snapshot!r}.")
    if not all(file.allows_images for file in map(history.file_of, [int(snapshot), -1]) if file is not None):
        circuit = replace(circuit, crops={})
    stored = Snapshot({"circuit": _StoredCircuit(circuit)}, history.stamps[int(snapshot)])
    write = partial(write_snapshot, snapshot=stored, origin=history.lineage.origin())
    return replace(history.series, method="circuit").add(write)


def saved_circuits(series: Series, stamps: list[Stamp]) -> tuple[list[tuple[int, Circuit]], list[str]]:
    """Read the circuits of a run, each with its snapshot's index, and give a message for each that cannot be read.

    A stamp holds the seconds that its snapshot took, so an earlier run's circuits in the same folder match none.
    """
    found = {}
    problems = []
    for path in replace(series, method="circuit").files():
        try:
            if (stamp := StoredFile.read(path).stamp) in stamps:
                circuit = read_snapshot(path, _StoredCircuit).result.circuit
                found[stamps.index(stamp), circuit.concept] = circuit
        except StoreError as error:
            problems.append(str(error))
    return [(index, circuit) for (index, _), circuit in found.items()], problems
