"""Has git write packs with deltas, and removes files from git's objects as carefully as `git repack -d` does.

A file is named by its path below `objects/`. A pack is named without a suffix, as in `pack/pack-HASH`.
"""

import mmap
import os
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from glob import escape, glob

from git_ckpt.git.process import configured
from git_ckpt.git.repository import Repository, git_directories
from git_ckpt.platform import files

# When git is about to write an object that it has already, it only touches the file, and a moment later a ref or the
# index names the object. So a file that was touched this recently may be needed, although nothing reaches it yet.
GRACE_SECONDS = 600

_SUFFIXES = (".idx", ".pack", ".rev")  # git finds a pack by its index, so that is the first to go and the last to come
_STAGING = "tmp_objdir-ckpt"  # git's prune removes such a directory too, if we are killed
_SETTINGS = configured(
    "core.bigFileThreshold=256m",  # a larger blob is streamed, and gets no delta
    "pack.windowMemory=64m",
    "pack.deltaCacheSize=16m",
    "pack.threads=1",
    "pack.writeReverseIndex=false",
    "pack.useBitmaps=false",
    "pack.compression=-1",
)
_GIT_GC_HOURS = 12  # git takes an older gc.pid for stale


def untouched_time() -> float:
    """The mtime for a file that we write, so that only git's own use of it starts the grace period."""
    return time.time() - GRACE_SECONDS - 2


class ObjectFiles:
    """The files in a repository's own `objects/`."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo
        self._directory = f"{repo.common_dir}/objects"

    # Looking

    def packs(self) -> list[str]:
        names = files.names_in(f"{self._directory}/pack")
        return [f"pack/{name[:-4]}" for name in names if name.endswith(".idx") and f"{name[:-4]}.pack" in names]

    def loose_among(self, oids: Iterable[str]) -> dict[str, str]:
        """The file of each of these objects that is loose, by id."""
        wanted = set(oids)
        return {
            directory + name: f"{directory}/{name}"
            for directory in {oid[:2] for oid in wanted}
            for name in files.names_in(f"{self._directory}/{directory}")
            if directory + name in wanted
        }

    def parts(self, name: str) -> list[str]:
        """The files that a pack may consist of, or the one of a loose object."""
        return [name + suffix for suffix in _SUFFIXES] if name.startswith("pack/") else [name]

    def size(self, name: str) -> int:
        """With all its parts. It is 0 once git has removed it."""
        signatures = (files.signature(f"{self._directory}/{part}") for part in self.parts(name))
        return sum(signature[1] for signature in signatures if signature)

    def touched_at(self, name: str) -> float:
        with suppress(FileNotFoundError):
            return os.path.getmtime(f"{self._directory}/{name}{'.pack' if name.startswith('pack/') else ''}")
        return 0

    def most_objects_in(self, pack: str) -> int:
        """An upper bound, from the size of the index."""
        return os.path.getsize(f"{self._directory}/{pack}.idx") // (self._repo.oid_size + 8)

    def objects_in(self, pack: str) -> set[str]:
        with open(f"{self._directory}/{pack}.idx", "rb") as index:
            listing = self._repo.git.run("show-index", stdin=index.read())
        return {line.split()[1] for line in listing.decode().splitlines()}

    def claimed_by_git(self, packs: Collection[str]) -> set[str]:
        """Those that are marked in some way, or that a multi-pack-index lists. git expects them to stay."""
        marks = (".keep", ".promisor", ".bitmap", ".mtimes")
        marked = {pack for pack in packs if any(os.path.exists(f"{self._directory}/{pack}{each}") for each in marks)}
        names = {pack: f"{os.path.basename(pack)}.idx".encode() for pack in packs}
        return marked | self._mentioned(names, "pack/multi-pack-index", "pack/multi-pack-index.d/*.midx")

    def in_commit_graph(self, commits: Collection[str]) -> set[str]:
        """`git fsck` fails if the graph has a commit that the objects lack."""
        ids = {oid: bytes.fromhex(oid) for oid in commits}
        return self._mentioned(ids, "info/commit-graph", "info/commit-graphs/*.graph")

    def _mentioned(self, wanted: Mapping[str, bytes], *patterns: str) -> set[str]:
        """The keys whose values occur in a file that matches one of the patterns."""
        found = set()
        for path in (path for pattern in patterns for path in glob(f"{escape(self._directory)}/{pattern}")):
            if wanted and os.path.getsize(path):
                with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    found |= {key for key, value in wanted.items() if content.find(value) >= 0}
        return found

    def is_git_gc_running(self) -> bool:
        """As git itself decides it: by the process and the host that `gc.pid` names."""
        path = f"{self._repo.common_dir}/gc.pid"
        pid, _, host = os.fsdecode(files.read_if_present(path) or b"").partition(" ")
        try:
            if not pid.isdecimal() or time.time() - os.path.getmtime(path) > _GIT_GC_HOURS * 3600:
                return False
            if host == os.uname().nodename:
                os.kill(int(pid), 0)
        except (FileNotFoundError, ProcessLookupError):
            return False
        except PermissionError:  # it is another user's
            pass
        return True

    def is_an_index_being_written(self) -> bool:
        return any(glob(f"{escape(each)}/index*.lock") for each in git_directories(self._repo.common_dir))

    def may_prune(self) -> bool:
        """False if git's config says that unreachable objects are to stay for good."""
        return self._repo.settings.get("gc.pruneexpire") not in ("never", "false")

    # Changing

    def write_packs(self, objects: Mapping[str, bytes], *, is_afresh: bool) -> list[str]:
        """Packs objects, each given with its path, by which git finds similar ones. `install` must follow.

        git assumes that two whole objects in one pack have been compared already. `is_afresh` says that they have not.
        """
        staging = f"{self._directory}/{_STAGING}"
        os.makedirs(f"{staging}/pack", exist_ok=True)
        git = self._repo.git.writing_objects_to(staging).also_reading(self._directory)
        listing = b"".join(b"%s %s\n" % (oid.encode(), path) for oid, path in objects.items())
        options = ["--quiet", "--delta-base-offset", "--depth=250", *(["--no-reuse-delta"] if is_afresh else [])]
        hashes = git.run(*_SETTINGS, "pack-objects", *options, f"{staging}/pack/pack", stdin=listing)
        return [f"pack/pack-{hash}" for hash in hashes.decode().split()]

    def install(self, packs: Iterable[str], touched_at: float) -> None:
        """Puts what `write_packs` wrote where git finds it, and on disk."""
        os.makedirs(f"{self._directory}/pack", exist_ok=True)
        for name in (pack + suffix for pack in packs for suffix in (".pack", ".idx")):
            staged, target = f"{self._directory}/{_STAGING}/{name}", f"{self._directory}/{name}"
            if not os.path.exists(target):
                os.utime(staged, (touched_at, touched_at))
                files.sync(staged)
                os.rename(staged, target)
        files.sync(f"{self._directory}/pack")
        self.remove_staged()

    def remove_staged(self) -> None:
        import shutil  # which every save would otherwise load

        with suppress(FileNotFoundError):
            shutil.rmtree(f"{self._directory}/{_STAGING}")

    def remove(self, names: Collection[str]) -> None:
        for part in (part for name in names for part in self.parts(name)):
            files.remove_if_present(f"{self._directory}/{part}")
        for directory in {os.path.dirname(name) for name in names} - {"pack"}:
            with suppress(OSError):  # it is not empty
                os.rmdir(f"{self._directory}/{directory}")

    def remove_unless_touched(self, pack: str, touched_at: float) -> bool:
        """For a pack with objects that no other file has. Once it is out of git's sight, nobody can start to use it."""
        os.makedirs(f"{self._directory}/{_STAGING}/pack", exist_ok=True)
        places = [(f"{self._directory}/{pack}{end}", f"{self._directory}/{_STAGING}/{pack}{end}") for end in _SUFFIXES]
        for place, aside in places[:2]:
            os.rename(place, aside)
        is_untouched = os.path.getmtime(places[1][1]) == touched_at
        if is_untouched:
            self.remove([pack])
        else:
            for place, aside in reversed(places[:2]):
                os.rename(aside, place)
        self.remove_staged()
        return is_untouched
