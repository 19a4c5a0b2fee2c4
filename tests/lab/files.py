"""Which of a sandbox's writes reach the real files."""

import shlex

MARK = "[written]inside"


def written(sh, folder, paths):
    """Those of `paths` that have changed outside, once a sandbox has appended to each."""
    files = [folder / path for path in paths]
    sh("".join(f"echo '{MARK}' >>{shlex.quote(str(file))} || exit\n" for file in files)).check()
    return [path for path, file in zip(paths, files) if file.exists() and MARK in file.read_text()]
