"""The exceptions that cross package boundaries, and helpers for their messages."""

from __future__ import annotations

import difflib
import importlib
import inspect
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from types import ModuleType
from typing import Self

from xai_widgets.paths import without_folders

# TorchScript blanks the message of an error that passed through one of our operator modes, so they leave it here.
operator_failure = ContextVar("the last failure of an operator", default="")


class InputError(ValueError):
    """Something given to xai-widgets cannot be used. The message says why, and what to do."""


class Unavailable(Exception):
    """One method cannot work on this model. The other methods go on."""


class Cancelled(BaseException):
    """Unwinds stale work. Not an Exception, so that a user's method cannot swallow it."""


class Note(str):
    """A sentence about a result. It reads and compares as its text; programs go by its code, and never by its words.

    `methods` and `metric` say what it is about, so that it goes when they are computed again or dropped.
    """

    severity = "note"
    code: str | None
    methods: tuple[str, ...]
    metric: str | None

    def __new__(
        cls, text: str, code: str | None = None, methods: Iterable[str] = (), metric: str | None = None
    ) -> Self:
        note = super().__new__(cls, without_folders(text))
        note.code, note.methods, note.metric = code, tuple(methods), metric
        return note


class Caution(Note):
    """A note that the numbers may not mean what the user thinks. The screen shows it without being asked."""

    severity = "caution"


def note_about(note: str, method: str | None = None, metric: str | None = None) -> Note:
    """The note, or the plain sentence, as one about these too."""
    own = note if isinstance(note, Note) else Note(note)
    return type(own)(own, own.code, own.methods if method is None else [method], metric or own.metric)


def merged_notes(notes: Iterable[str]) -> tuple[Note, ...]:
    """Each text once, about all the methods that it was said of."""
    found: dict[str, Note] = {}
    for note in map(note_about, notes):
        first = found.get(note, note)
        found[note] = type(first)(first, first.code, dict.fromkeys(first.methods + note.methods), first.metric)
    return tuple(found.values())


def warn(text: str) -> None:
    """A warning that points at the user's own line, however deep in the package it arises."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)


def _message(error: BaseException) -> str:
    """Its text; of TorchScript's, only the cause, which follows a long traceback."""
    if not (text := str(error)).startswith("The following operation failed in the TorchScript interpreter"):
        return text
    return text.rpartition("\nRuntimeError:")[2].strip() or operator_failure.get() or text


def describe(error: BaseException) -> str:
    """One line for the screen or a table cell. Those get saved and sent, so it names files without their folders."""
    if isinstance(error, SystemExit):
        return describe(Unavailable(f"it called sys.exit({'' if error.code is None else repr(error.code)})"))
    text = " ".join(without_folders(_message(error)).split())
    if isinstance(error, InputError | Unavailable):
        return text
    return f"{type(error).__name__}: {text}"[:600]


# Only CUDA's own allocator has an exception class. The CPU's, MPS's, cuBLAS and cuDNN raise RuntimeError.
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "invalid buffer size",
    "_alloc_failed",
    "_allocation_failed",
    "std::bad_alloc",
    # cuDNN tries each of its ways to convolve, and hides that none had room: https://github.com/pytorch/pytorch/issues/108645
    "unable to find an engine to execute",
    "unable to find a valid cudnn algorithm",
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller batch might avoid the error."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(words in _message(error).lower() for words in _OUT_OF_MEMORY)


def too_large(shape: Iterable[int], device: str, error: BaseException) -> InputError:
    """The error for memory that runs out when the batch cannot be made smaller."""
    elsewhere = ", free the device's memory, or pass device='cpu'" if device != "cpu" else ""
    return InputError(
        f"Memory ran out with a single input of shape {tuple(shape)}. Make the input smaller, with a preprocess that "
        f"resizes or crops it, or use a smaller model{elsewhere}. The error was {describe(error)[:160]}"
    )


def suggest(wanted: str, options: Iterable[str]) -> str:
    """A sentence that lists the options nearest to a wrong name."""
    by_folded = {option.casefold(): option for option in options}
    near = difflib.get_close_matches(wanted.casefold(), by_folded, n=5, cutoff=0.6)
    near += [option for option in by_folded if wanted.casefold() in option and option not in near]
    if near:
        return "Did you mean " + ", ".join(repr(by_folded[option]) for option in near[:6]) + "?"
    some = list(by_folded.values())
    return "Choose from " + ", ".join(map(repr, some[:10])) + (", …" if len(some) > 10 else ".")


def require(module: str, package: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs {package}. Install it with: pip install {package}") from error
