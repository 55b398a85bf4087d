"""Small tools that know nothing of scheduling: units, specs, text files, messages, progress."""
