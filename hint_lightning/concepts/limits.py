"""How large a hierarchy may be. ImageNet-21k stays well below every limit on the hierarchy itself."""

from hint_lightning.core.errors import ConfigurationError

MAX_FILE_BYTES = 16 * 2**20
MAX_CONCEPTS = 200_000
MAX_ENTRIES = 500_000
MAX_DEPTH = 64
MAX_MEMBERSHIPS = 5_000_000
MAX_SELECTED = 4096


def check_limit(amount: int, limit: int, what: str) -> None:
    """Refuse a hierarchy that has more than ``limit`` of something."""
    if amount > limit:
        raise ConfigurationError(f"The hierarchy is too large: it has more than {limit:,} {what}.")
