"""Tar and zip files of given members."""

import io
import tarfile
import zipfile

KINDS = ("plain.tar", "stored.zip", "deflated.zip")


def pack(path, members):
    """`members` are bytes or text by name. A zip is compressed if its name says "deflated"."""
    path.parent.mkdir(parents=True, exist_ok=True)
    members = {name: data.encode() if isinstance(data, str) else data for name, data in members.items()}
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED * ("deflated" in path.name)) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path
