"""Which files, classes and splits a folder or a manifest holds."""
