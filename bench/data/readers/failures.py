"""The message for an exception that a library raises while it reads a file."""

DAMAGE_ADVICE = "if it is damaged or cut short, write or copy it again, or leave it out"


def format_read_failure(error: Exception) -> str:
    """Return a message that quotes `error`, with advice unless the cause is not in the file's contents."""
    if isinstance(error, MemoryError):
        return "cannot be read, because there is not enough memory"
    message = f"cannot be read ({str(error) or type(error).__name__})"
    if isinstance(error, PermissionError | FileNotFoundError | IsADirectoryError | ImportError):
        return message
    if "Python objects" in message or "allow_pickle" in message:  # NumPy's words for an array of dtype object
        return f"{message}; it holds pickled objects, which are never loaded, so save numeric arrays instead"
    return f"{message}; {DAMAGE_ADVICE}"
