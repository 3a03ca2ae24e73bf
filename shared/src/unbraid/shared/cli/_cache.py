"""The verb that every command has for the cache."""

from unbraid.shared import cache
from unbraid.shared.cli._terminal import print_table


def cache_verb(clear: bool = False, limit: float | None = None) -> None:
    """Show what the cache holds, or clear it. All four commands share it.

    Args:
        clear: Delete all that no running command is using.
        limit: Keep the cache under this many GB from now on. The least recently used goes first.
    """
    if limit is not None:
        cache.set_limit(limit)
    left = cache.clear() if clear else 0
    if left:
        print(f"{left / 1e9:.3f} GB are in use by a running command, and stay.")
    rows = []
    for kind, meaning in cache.KINDS.items():
        sizes = [entry.size for entry in cache.entries(kind)]
        rows.append([f"{kind}/", meaning, str(len(sizes)), f"{sum(sizes) / 1e9:.3f}"])
    caption = f"In {cache.cache_folder()}, with a limit of {cache.limit() / 1e9:g} GB."
    print_table(["folder", "holds", "files", "GB"], rows, caption)
