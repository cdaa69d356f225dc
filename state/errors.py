"""The errors that reach a caller. Whatever else goes wrong in a run becomes its status."""


class InputError(ValueError):
    """A task, file or setting that cannot be used. Nothing was spent on it."""


class BusyError(RuntimeError):
    """Another runner has this thread or directory."""


class IntegrityError(RuntimeError):
    """A review's files or history were altered, or do not bear out its outcome."""


class ScriptError(AssertionError):
    """A scripted model was used otherwise than its script says. It fails the test instead of becoming a status."""
