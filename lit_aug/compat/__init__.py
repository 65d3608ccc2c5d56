"""Every use of another library's private or version-dependent API. `tests/compat` checks each."""
