"""From datasets and ready loaders to loaders of envelopes."""
