"""Failures that the user can mend, each as one line."""

import errno
from collections.abc import Iterator

from plicca.core.errors import InputError

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
# torch reports both of these as RuntimeError.
_TORCH_NO_MEMORY = ("can't allocate memory", "not enough memory", "out of memory")
_TORCH_NO_ROOM = (
    "PytorchStreamWriter failed",
    "unexpected pos",
    "unable to resize file",
    "No space left on device",
)


def explain(error: BaseException) -> str | None:
    """The cause and the remedy; None for a fault of the program, which keeps its traceback."""
    for cause in _causes(error):
        text = str(cause)
        if isinstance(cause, InputError):
            return text
        code = cause.errno if isinstance(cause, OSError) else None
        if code in _NO_ROOM or _says(cause, _TORCH_NO_ROOM):
            return (
                "The disk is full, or a quota is reached. Earlier results are whole; "
                "free some space, and the same command goes on from there."
            )
        if isinstance(cause, MemoryError) or code == errno.ENOMEM or _says(cause, _TORCH_NO_MEMORY):
            detail = f" ({text.splitlines()[0][:200]})" if text else ""
            return (
                f"There is too little memory{detail}. Earlier results are whole; run the same "
                "command with more memory, or fit a smaller model."
            )
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"Cannot use {error.filename}: {error.strerror.lower()}."
    return None


def _says(error: BaseException, phrases: tuple[str, ...]) -> bool:
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error` and those that it wraps, as Hydra, OmegaConf and joblib wrap what they catch."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
