"""The errors that the product raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable


class AutotuneError(Exception):
    """The base of every error that autotune raises on purpose."""


class UsageError(AutotuneError, ValueError):
    """A wrong call or input."""


class UnsupportedError(UsageError):
    """The kernel uses a construct that cannot be lifted."""


class KernelFault(UsageError):
    """The kernel meets an error for these arguments, such as a division by zero."""


class OutOfRangeError(KernelFault, IndexError):
    """A subscript is outside its array."""


class IllegalScheduleError(AutotuneError):
    """A transformation does not apply, or cannot be proven to keep the program's meaning."""


class SetupError(AutotuneError):
    """A compiler, device or optional package is missing."""


class BuildError(AutotuneError):
    """The compiler rejected generated code."""


class OutOfTime(AutotuneError):
    """Work was stopped because a `timeout` ran out, which says nothing about the code at hand."""


class DeviceError(AutotuneError):
    """A device, or its emulator, reported a fault."""


class RaceError(DeviceError):
    """The emulator saw threads use one element with no barrier between them."""


class StorageError(AutotuneError):
    """Results or binaries cannot be stored, so no job can go on."""


class DatabaseError(StorageError):
    """The results database cannot be used."""


class NotADatabaseError(DatabaseError, UsageError):
    """What was given as the results database is something else."""


class UnknownTransformationError(UsageError):
    """A schedule names a transformation whose class this process has not defined."""


class BundleError(AutotuneError):
    """A bundle is damaged, out of date, or has no code for a call."""


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """A message for a name that is not among the choices, pointing at the nearest one."""
    known = list(choices)
    import difflib  # only a mistake needs it

    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f": did you mean `{nearest[0]}`?" if nearest else ""
    return f"unknown {what} `{name}`{hint} (choices: {', '.join(known) or 'none'})"
