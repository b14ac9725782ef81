from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.objects import add_blobs, blob_id, packs_of, read_blobs
from pi_rpc.workspace.environment import LocalEnvironment


async def test_bytes_are_stored_while_another_git_is_storing_the_same(tmp_path):
    other, git = (Git(tmp_path / name, LocalEnvironment(tmp_path)) for name in ("other", "ours"))
    other.create()
    git.create()
    many = [b"same", b"1", b"2", b"3", b"4"]
    await add_blobs(other, many)
    (pack,) = packs_of(other)
    # What git holds as it finishes a pack, and leaves behind if it is killed then.
    (git.directory / "objects/pack" / pack.name).with_suffix(".keep").touch()
    await add_blobs(git, many)
    assert await read_blobs(git, [blob_id(b"same")]) == {blob_id(b"same"): b"same"}
