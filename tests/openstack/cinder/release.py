"""Set up the installed Cinder as its service does. Import this before any other part of it."""

import importlib.metadata
import warnings

warnings.simplefilter("ignore")
RELEASE = int(importlib.metadata.version("cinder").partition(".")[0])
if RELEASE >= 29:
    importlib.import_module("cinder.monkey_patch").patch()
else:
    importlib.import_module("eventlet").monkey_patch()
importlib.import_module("cinder.objects").register_all()

_DB = "cinder.db" if RELEASE >= 29 else "cinder.db.sqlalchemy"
api, models = (importlib.import_module(f"{_DB}.{name}") for name in ("api", "models"))
