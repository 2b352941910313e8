"""Installed packages as pip leaves them: a record, and a library in a folder that rivals share."""


def install(site, *requirements):
    """In this order, so a later one overwrites its rival."""
    for requirement in requirements:
        name, version = requirement.split("==")
        library = f"{name.split('-')[0]}/lib/library.so.9"
        (site / library).parent.mkdir(parents=True, exist_ok=True)
        size = (site / library).write_bytes(b"x" * sum(requirement.encode()))
        record = site / f"{name.replace('-', '_')}-{version}.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (record / "RECORD").write_text(f"{library},sha256=unread,{size}\n")
