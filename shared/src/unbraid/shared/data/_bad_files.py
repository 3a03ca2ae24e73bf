"""Refusing files that cannot be read, or going on without them."""

from unbraid.shared.errors import CacheError, InputError, OverLimitError, warn

_BAD_FILES_SHOWN = 10


def describe_error(error: InputError, *, skip_bad: bool) -> str:
    """What is wrong with one file. An error that should not wait for the others is raised."""
    if isinstance(error, CacheError):
        raise error
    if isinstance(error, OverLimitError) and not skip_bad:
        raise OverLimitError(f"{error} --skip-bad leaves such files out.") from error
    return str(error)


def raise_or_skip(bad: list[str], total: int, origin: str, *, skip_bad: bool) -> None:
    """Refuse the data, or with `skip_bad` warn of each file that is left out."""
    if bad and (not skip_bad or len(bad) == total):
        lines = bad[:_BAD_FILES_SHOWN]
        if len(bad) > len(lines):
            lines.append(f"... and {len(bad) - len(lines)} more.")
        if len(bad) == total:
            lines.append(f"Nothing in {origin} can be read.")
        else:
            lines.append(f"Pass --skip-bad to go on with the other {total - len(bad)} of {total}.")
        raise InputError("\n".join(lines))
    for reason in bad:
        warn(f"Skipped: {reason}")
