"""A folder of a tree as the parts of a tar file. It blocks."""

import stat
import tarfile
from collections.abc import Iterator

from wakeful.manifests import File
from wakeful_session.trees import Tree

_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}


def parts(tree: Tree, folder: str) -> Iterator[bytes | File]:
    # Each folder's content comes right after it, since `tar` makes it read-only, if it is, on leaving it.
    for path in sorted(tree.below(folder), key=lambda path: path.replace("/", "\0")):
        file = tree.files[path]
        header = tarfile.TarInfo(path.removeprefix(folder).lstrip("/"))
        header.type, header.size = _TYPES[stat.S_IFMT(file.mode)], file.size
        header.mode = file.mode & 0o777  # Whoever unpacks it as root must not get a setuid program.
        header.mtime = int(tree.saved_at.timestamp()) if header.isdir() else file.mtime_ns // 10**9
        header.linkname = file.content if isinstance(file.content, str) else ""
        # GNU's format takes names as the bytes that they are.
        yield from (header.tobuf(tarfile.GNU_FORMAT, "latin-1"), file, bytes(-file.size % tarfile.BLOCKSIZE))
    yield bytes(2 * tarfile.BLOCKSIZE)
