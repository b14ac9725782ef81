"""A watched directory must give what a full scan gives."""

import mmap
import os
import random
import shutil
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from weakref import WeakSet

import anyio
import pytest

from pi_rpc.workspace.checkpoints import known_files, notifications, scanning, tree
from pi_rpc.workspace.checkpoints.changes import CheckpointLimits
from pi_rpc.workspace.checkpoints.objects import blob_id, loose_files_of, read_blobs
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.environment import LocalEnvironment
from tests.support.trees import sh, trust_times

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has inotify.")
LIMITS = CheckpointLimits(max_files=1000, max_file_bytes=100_000, max_total_bytes=10_000_000)
SEEDS = int(os.environ.get("CHECKPOINT_SEEDS", "2"))


@pytest.fixture
def scans(monkeypatch):
    """Counts the full listings, with even the smallest directory watched."""
    made, real = [], tree.list_files
    monkeypatch.setattr(notifications, "_watchers", WeakSet())  # Other tests' take no room.
    monkeypatch.setattr(tree, "FEWEST_WATCHED", 0)
    monkeypatch.setattr(tree, "list_files", lambda *given: made.append(given) or real(*given))
    return made


@pytest.fixture
def new_store(project, tmp_path):
    def new_store(name="watched", root=project, **options):
        return CheckpointStore(LocalEnvironment(root), tmp_path / name, lambda: LIMITS, **options)

    return new_store


async def look(store):
    async with store.in_use():
        return await store.snapshot()


async def changed_by(store, change):
    async with store.in_use():
        before = await store.snapshot()
        change() if callable(change) else sh(store.root, change)
        return list((await store.changes_since(before))[0])


def change_at_random(root, outside, chance):
    def somewhere():
        names = ["a", "b", "c.o", "out", "d e"]
        return root.joinpath(*chance.choices(names, k=chance.randint(1, 3)))

    files = sorted(p for p in root.rglob("*") if p.is_file() and ".git" not in p.parts)
    file, place = chance.choice(files or [root / "a"]), somewhere()
    text, away = str(chance.random()), outside / str(chance.randrange(3))
    rules = "\n".join(chance.sample(["*.o", "out/", "/a", "b", "!c.o", "*", ""], 2))

    def create():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_text(text)

    def write_mapped():
        with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapped:
            mapped[0] = (mapped[0] + 1) % 100 + 20
        os.utime(file)  # The scan needs this on tmpfs.

    often = [
        create,
        create,
        lambda: file.write_text(text),
        lambda: file.chmod(chance.choice([0o600, 0o755])),
        lambda: file.rename(place),
        lambda: place.mkdir(parents=True),
        lambda: place.rename(somewhere()),
        lambda: place.rename(away),
        lambda: away.rename(place),
        lambda: away.hardlink_to(file),
        lambda: place.hardlink_to(file),
        lambda: away.write_text(text),
        lambda: place.symlink_to(chance.choice([outside, "gone"])),
        lambda: shutil.rmtree(place),
        file.unlink,
        away.unlink,
        write_mapped,
    ]
    seldom = [
        lambda: (file.parent / ".gitignore").write_text(rules),
        lambda: (root.parent / ".gitignore").write_text(rules.replace("*\n", "")),
        lambda: sh(file.parent, "git init -q --template="),
        lambda: sh(file.parent, f"git add -f '{file.name}' 2> /dev/null || true"),
        lambda: shutil.rmtree(file.parent / ".git"),
    ]
    with suppress(OSError, ValueError):
        chance.choice(often * 3 + seldom)()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
async def test_random_changes_give_what_a_scan_gives(
    project, tmp_path, new_store, scans, monkeypatch, seed
):
    sh(project, "git init -q --template=; mkdir -p s/a ../away; echo '*.o' > s/.gitignore")
    root, chance = project / "s", random.Random(seed)
    watched, scanned = new_store(root=root), new_store("scanned", root)
    if seed % 2:  # There is room for the folders, and soon none for the files.
        monkeypatch.setattr(notifications, "watch_limit", lambda: 4 * 15)
        monkeypatch.setattr(notifications, "_MOST_OPENED", 5)
    monkeypatch.setattr(tree, "_RETRY_SECONDS", 0)
    followed = 0
    for _ in range(25):
        for _ in range(chance.randint(1, 6)):
            change_at_random(root, project.parent / "away", chance)
        scans.clear()
        monkeypatch.setattr(tree, "FEWEST_WATCHED", 0)
        found = await look(watched)
        followed += not scans
        monkeypatch.setattr(tree, "FEWEST_WATCHED", 10**9)
        expected = await look(scanned)
        assert {p: v for p, v in found.files.items() if v} == {
            p: v for p, v in expected.files.items() if v
        }
        assert found.listing.hidden == expected.listing.hidden
    assert followed
    await read_blobs(watched.git, {each.blob for each in found.files.values() if each})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
async def test_random_changes_after_a_preparation_give_what_a_scan_gives(
    project, new_store, scans, monkeypatch, seed
):
    sh(project, "git init -q --template=; mkdir -p s ../away; cd s; seq 9 | split -l 1")
    sh(project, "git add -A")
    root, chance = project / "s", random.Random(seed)

    def change():
        for _ in range(chance.randint(5, 25)):
            change_at_random(root, project.parent / "away", chance)

    monkeypatch.setattr(scanning, "_BATCH_BYTES", 20)  # Some files are left for the checkpoint.
    monkeypatch.setattr(tree, "is_large_repository", lambda root: True)
    change()
    sh(project, "git add -A --ignore-errors || true")
    os.utime(project / ".git/index", (time.time() + 10,) * 2)  # As if git had read them later.
    change()
    await (prepared := new_store(root=root)).prepare()
    assert scans
    change()
    if seed % 2:
        sh(project, "rm -rf .git/objects/??")
    found = {path: each for path, each in (await look(prepared)).files.items() if each}
    monkeypatch.setattr(tree, "FEWEST_WATCHED", 10**9)
    expected = await look(new_store("scanned", root))
    assert found == {path: each for path, each in expected.files.items() if each}
    await read_blobs(prepared.git, {each.blob for each in found.values()})


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("echo 2 > d/a; echo > new; touch x.o; rm b", ["b", "d/a", "new"]),
        ("mkdir -p n/m out/x; touch n/m/a out/x/a; mv d e", ["d/a", "e/a", "n/m/a"]),
        ("ln d/a ../link; echo 2 > ../link; rm ../link", ["d/a"]),
    ],
)
async def test_ordinary_changes_need_no_scan(project, new_store, scans, script, changed):
    sh(project, "mkdir d; echo 1 > d/a; echo 1 > b; printf '*.o\nout' > .gitignore")
    await look(store := new_store())
    scans.clear()
    assert await changed_by(store, script) == changed
    assert scans == []
    assert not any(lead.startswith("out") for lead in store._tree._watcher._folders.values())


@pytest.mark.parametrize("is_mapped_first", [True, False])
async def test_writes_through_a_map_that_stays_open_are_seen(
    project, new_store, scans, monkeypatch, is_mapped_first
):
    monkeypatch.setattr(notifications, "_MOST_OPENED", 0)
    sh(project, "echo 1 > a")
    store = new_store()
    if not is_mapped_first:
        await look(store)
    with (project / "a").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        for byte in (b"2", b"3", b"4"):
            assert await changed_by(store, lambda byte=byte: mapped.write(byte)) == ["a"]
            mapped.seek(0)


async def test_an_overflow_of_the_queue_leads_to_a_scan(project, new_store, scans):
    sh(project, "touch a b c")
    await look(store := new_store())
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())

    def flood():
        with store._tree._watcher._lock:  # The queue is not read meanwhile.
            for number in range(most):
                os.utime(f"{project}/{'ab'[number % 2]}")
            (project / "c").write_text("lost")

    scans.clear()
    assert await changed_by(store, flood) == ["c"]
    assert scans


def no_more_instances(**_):
    raise OSError(24, "Too many open files")


@pytest.mark.parametrize(
    ("name", "value"),
    [("watch_limit", lambda: 4), ("INotify", no_more_instances), ("LOCAL_FILE_SYSTEMS", ())],
)
async def test_a_directory_that_cannot_be_watched_is_scanned(
    project, new_store, scans, monkeypatch, name, value
):
    monkeypatch.setattr(notifications, name, value)
    sh(project, "mkdir -p d/e; echo 1 > d/e/a")
    assert await changed_by(store := new_store(), "echo 2 > d/e/a") == ["d/e/a"]
    assert store._tree._watcher is None


async def test_a_directory_that_is_replaced_is_scanned(project, new_store, scans):
    sh(project, "mkdir -p up/s; echo 1 > up/s/a")
    store = new_store(root=project / "up/s")
    script = "mv up old; mkdir -p up/s; echo 2 > up/s/a"
    assert await changed_by(store, lambda: sh(project, script)) == ["a"]


async def test_sessions_that_ask_together_share_a_scan(project, new_store, scans, monkeypatch):
    monkeypatch.setattr(tree, "FEWEST_WATCHED", 10**9)
    sh(project, "echo 1 > a")
    stores = [new_store(shared=True) for _ in range(20)]
    async with stores[0].in_use(), anyio.create_task_group() as tasks:
        for store in stores:
            tasks.start_soon(store.snapshot)
    assert len(scans) <= 2
    assert len(loose_files_of(stores[0].git)) == 1


async def test_preparing_writes_nothing_and_misses_nothing(project, tmp_path, new_store, scans):
    sh(project, "git init -q --template=; echo 1 > a; echo 2 > b; git add a")
    await (store := new_store()).prepare()
    assert not (tmp_path / "watched").exists()
    sh(project, "echo 3 > b")
    scans.clear()
    blobs = [each.blob for _, each in sorted((await look(store)).files.items())]
    assert list((await read_blobs(store.git, blobs)).values()) == [b"1\n", b"3\n"]
    assert scans == []


@pytest.fixture
def mapped(project, monkeypatch):
    """Maps the file `a` when called. Only the first write through a map changes a file's times."""
    trust_times(monkeypatch)
    sh(project, "git init -q --template=; echo 1 > a; echo 1 > b")
    with ExitStack() as stack:

        def open_map():
            with (project / "a").open("r+b") as file:
                made = stack.enter_context(mmap.mmap(file.fileno(), 0))
            made[:1] = b"2"
            return made

        yield open_map


async def test_a_map_is_not_forgotten_when_another_reader_closes_the_file(new_store, scans, mapped):
    await look(store := new_store())
    data = mapped()
    for byte in (b"3", b"4", b"5"):
        assert await changed_by(store, partial(data.__setitem__, slice(1), byte)) == ["a"]


@pytest.mark.parametrize("is_unmapped", [False, True])
async def test_a_scan_sees_a_write_through_a_map(project, new_store, scans, mapped, is_unmapped):
    data = mapped()
    await look(store := new_store())
    data[:1] = b"3"
    if is_unmapped:
        data.close()
    sh(project, "git add b")  # This leads to a scan.
    assert (await look(store)).files["a"].blob == blob_id(b"3\n")


async def test_a_write_through_a_map_before_a_restart_is_not_the_next_commands(
    new_store, scans, mapped
):
    data = mapped()
    await look(new_store())
    data[:1] = b"3"
    assert await changed_by(new_store(), "echo 2 > b") == ["b"]


async def test_a_file_that_is_asked_for_is_read_whatever_its_times(new_store, mapped):
    data = mapped()
    await look(store := new_store())
    data[:1] = b"3"
    async with store.in_use():
        blob = (await store.versions_of(["a"]))["a"].blob
        assert await read_blobs(store.git, [blob]) == {blob: b"3\n"}


async def test_a_watcher_that_gives_up_during_a_checkpoint_leads_to_a_scan(
    project, new_store, scans, monkeypatch
):
    await look(store := new_store())
    watcher = store._tree._watcher
    take_news = watcher.take_news

    def take_news_and_give_up():
        news = take_news()
        with watcher._lock:  # The reading thread does this after too many changes.
            watcher.close()
            watcher._inotify.close()
        return news

    monkeypatch.setattr(watcher, "take_news", take_news_and_give_up)
    sh(project, "mkdir d; echo 1 > d/a")
    assert list((await look(store)).files) == ["d/a"]


async def test_what_was_prepared_and_not_needed_is_let_go(project, new_store, scans, monkeypatch):
    monkeypatch.setattr(tree, "PREPARED_SECONDS", 0)
    sh(project, "git init -q --template=; echo 1 > a; git add a")
    await (store := new_store()).prepare()
    watcher = store._tree._watcher
    for _ in range(2):  # A timer that is due runs in the next pass of the loop.
        await anyio.lowlevel.checkpoint()
    assert watcher.take_news().is_incomplete
    assert store._tree.latest is store._tree._unstored is None
    blob = (await look(store)).files["a"].blob
    assert await read_blobs(store.git, [blob]) == {blob: b"1\n"}


@pytest.mark.parametrize(
    ("file_system", "fewest_watched", "write_back_ns"),
    [("ext4", 500, 60 * 10**9), ("overlay", 0, 60 * 10**9), ("tmpfs", 500, -(10**12))],
)
async def test_a_write_through_a_map_is_seen_where_no_event_tells_of_it(
    project, new_store, mapped, monkeypatch, file_system, fewest_watched, write_back_ns
):
    monkeypatch.setattr(known_files, "_WRITE_BACK_NS", write_back_ns)
    monkeypatch.setattr(tree, "FEWEST_WATCHED", fewest_watched)
    monkeypatch.setattr(tree, "mounts_at", lambda root: [(Path("/"), file_system)])
    # On overlayfs, a mapped file is reported as closed with its descriptor.
    monkeypatch.setattr(
        notifications.Watcher, "take_news", lambda _: notifications.News(opened={"a"})
    )
    monkeypatch.setattr(notifications, "held_open", lambda prefix: ())
    data = mapped()
    for store in (new_store(), new_store()):
        for byte in (b"3", b"4", b"5"):
            assert await changed_by(store, partial(data.__setitem__, slice(1), byte)) == ["a"]
