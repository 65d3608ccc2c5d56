"""What differs between the versions that the tests run on."""

import inspect

import lightning

# Lightning 2.5 has no such argument.
WEIGHTS_ONLY = {"weights_only": True} if "weights_only" in inspect.signature(lightning.Trainer.fit).parameters else {}
