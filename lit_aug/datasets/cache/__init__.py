"""Decoded pictures that are kept: in memory as a run reads them, or in a folder from run to run."""
