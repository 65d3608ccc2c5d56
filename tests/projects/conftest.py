collect_ignore_glob = ["*/*.py", "model.py"]  # scripts, which the tests run
