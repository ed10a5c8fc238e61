"""What went wrong, in one line."""

from gantrain.cli._arguments import with_flags

_EXPLAINED = ValueError, OSError, RuntimeError, ImportError, FloatingPointError


def one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    # TensorFlow's errors are told by name, since importing it takes seconds. Their message has a
    # stack trace, and the cause comes last, before the name of the node.
    is_op_error = any(kind.__name__ == "OpError" for kind in type(error).__mro__)
    text = str(getattr(error, "message", error) if is_op_error else error)
    if is_op_error:
        lines = [line.strip() for line in text.partition("[[")[0].splitlines() if line.strip()]
        text = "".join(lines[-1:] if text.startswith("Graph execution error") else lines[:1])
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        return with_flags(f"out of memory: {text}" if text else "out of memory")
    if text and (is_op_error or isinstance(error, _EXPLAINED)):
        return with_flags(text)
    return f"{error!r}; --debug shows where"
