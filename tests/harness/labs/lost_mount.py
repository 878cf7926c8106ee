"""Breaks one of a lab's hosts as a lost mount does."""


def lost_mount(lab, host):
    """Return a command that succeeds on every host but this one, whose data folder is empty."""
    folder = lab.folder / "data"
    folder.mkdir()
    (folder / "input").write_text("42\n")
    folder.chmod(0o755)
    (folder / "input").chmod(0o644)
    # Each host has its own mount namespace.
    lab.run(host, "mount", "-n", "-t", "tmpfs", "tmpfs", folder)
    return f"cat {folder}/input"
