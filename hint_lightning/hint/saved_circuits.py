"""Circuits as files beside a run's snapshots, where the explorer finds them."""

from dataclasses import dataclass, replace
from typing import Self

from hint_lightning.core.errors import ConfigurationError, StoreError
from hint_lightning.core.files import Place
from hint_lightning.core.snapshot import Record, Snapshot, Stamp
from hint_lightning.core.store import Series, StoredFile, read_snapshot, write_snapshot
from hint_lightning.hint.circuit import Circuit, Edge
from hint_lightning.hint.crops import Crops
from hint_lightning.hint.history import History
from hint_lightning.hint.names import NeuronNames


@dataclass(frozen=True)
class _StoredCircuit:
    circuit: Circuit

    def to_record(self) -> Record:
        circuit = self.circuit
        meta = {name: getattr(circuit, name) for name in ("concept", "edges", "images", "other_images")}
        meta["reliance"] = {layer: list(own.items()) for layer, own in circuit.reliance.items()}
        tensors = {
            f"{place}/{name}": tensor
            for place, (layer, neurons) in enumerate(circuit.nodes.items())
            if layer in circuit.crops
            for name, tensor in vars(circuit.crops[layer].only(neurons)).items()
        }
        for place, layer in enumerate(circuit.nodes):
            if layer in circuit.names:
                tensors[f"names/{place}"] = NeuronNames.from_names(circuit.names[layer]).packed
        return Record(meta, tensors)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        meta, reliance = record.meta, {layer: dict(own) for layer, own in record.meta["reliance"].items()}
        nodes, edges = {layer: list(own) for layer, own in reliance.items()}, [Edge(*edge) for edge in meta["edges"]]
        crops = {layer: Crops(**parts) for place, layer in enumerate(nodes) if (parts := record.under(place))}
        names = {list(nodes)[int(place)]: NeuronNames(packed) for place, packed in record.under("names").items()}
        return cls(Circuit(meta["concept"], nodes, reliance, edges, crops, meta["images"], meta["other_images"], names))


def save_circuit(circuit: Circuit, run: History | Place, *, snapshot: int = -1) -> Place:
    """Put a circuit into a run's folder, so that the explorer shows it, and give the file's place.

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
    path = replace(history.series, method="circuit").next_file()
    stored = Snapshot({"circuit": _StoredCircuit(circuit)}, history.stamps[int(snapshot)])
    write_snapshot(path, stored, history.lineage.origin())
    return path


def saved_circuits(series: Series, stamps: list[Stamp]) -> tuple[list[tuple[int, Circuit]], list[str]]:
    """Read the circuits of a run, each with its snapshot's index, and give a message for each that cannot be read.

    A stamp holds the seconds that its snapshot took, so an earlier run's circuits in the same folder match none.
    """
    found, problems = {}, []
    for path in replace(series, method="circuit").files():
        try:
            if (stamp := StoredFile.read(path).stamp) in stamps:
                circuit = read_snapshot(path, _StoredCircuit).result.circuit
                found[stamps.index(stamp), circuit.concept] = circuit
        except StoreError as error:
            problems.append(str(error))
    return [(index, circuit) for (index, _), circuit in found.items()], problems
