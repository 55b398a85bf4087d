"""Keep Python's garbage collector from holding up a request."""

import functools
import gc


@functools.cache
def exempt_loaded_modules() -> None:
    """Leave out of later collections all that the service has loaded so far. It acts once.

    A full collection would walk every module of the service, which takes longer than a request.
    """
    gc.collect()
    gc.freeze()
