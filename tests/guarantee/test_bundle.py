import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.loops import read, source
from verifier.guarantee import bundle
from verifier.guarantee.bundle import digest, read_bundle
from verifier.problem.errors import BadInput
from verifier.runtime.saving import Destination, certificate_path


def save(folder, mark=b"1"):
    certificate = certificate_path("toy", mark)
    files = dict.fromkeys(["problem.toml", f"networks/n{mark.decode()}.onnx", "result.json", "report.html"], mark)
    origin = Path(folder).absolute().parent / "source.toml"
    Destination(folder, {"problem.toml": origin}).write(files | {certificate: mark}, {"main": [certificate]}, {})
    return files | {certificate: mark}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def folder(tmp_path):
    save(tmp_path / "out")
    return tmp_path / "out"


def test_round_trip_into_a_new_nested_folder(tmp_path):
    files = save(tmp_path / "a" / "b")
    assert read_bundle(tmp_path / "a" / "b").files == files
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_a_second_bundle_replaces_the_first_and_spares_other_files(folder):
    extra = {"notes.txt": b"mine", "certificates/signed.pdf": b"mine", "networks/next.onnx": b"mine"}
    for name, content in extra.items():
        (folder / name).write_bytes(content)
    files = save(folder, b"2")
    assert read_bundle(folder).files == files
    assert {name: content for name, content in contents(folder).items() if name != "manifest.json"} == files | extra


@pytest.mark.parametrize("name", ["problem.toml", "report.html", "manifest.json", "networks", "certificates"])
def test_files_that_are_not_a_bundles_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_bytes(b"1")
    with pytest.raises(BadInput, match=f"{name}.*--out"):
        Destination(tmp_path).reserve({"problem.toml": b"1", "networks/n1.onnx": b"1"})
    with pytest.raises(BadInput, match=name):
        save(tmp_path)
    assert contents(tmp_path) == {name: b"1"}


def test_a_problem_edited_inside_a_bundle_is_not_lost(folder):
    (folder / "problem.toml").write_bytes(b"3")
    with pytest.raises(BadInput, match="overwrite"):
        save(folder, b"2")
    assert save(folder, b"3") == read_bundle(folder).files


@pytest.mark.parametrize("method", ["replace", "write_bytes"])
def test_a_failure_at_any_point_leaves_the_earlier_bundle_whole(folder, monkeypatch, method):
    before, real = contents(folder), getattr(Path, method)
    for failing in itertools.count():
        calls = itertools.count()

        def flaky(*args, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(28, "No space left on device")
            return real(*args)

        monkeypatch.setattr(Path, method, flaky)
        try:
            save(folder, b"2")
            break
        except BadInput:
            assert contents(folder) == before
    assert failing >= 6


KILLED = """
import itertools, os, signal, sys
from pathlib import Path
from tests.guarantee.test_bundle import save

for fatal in itertools.count():
    save(folder := Path(sys.argv[1], str(fatal), "out"))
    (folder / "notes.txt").write_text("mine")
    if not os.fork():
        events = itertools.count()
        sys.addaudithook(lambda name, _: name[:2] in "os op ct" and name != "os.kill" and next(events) == fatal
                         and os.kill(os.getpid(), signal.SIGKILL))
        save(folder, b"2")
        os._exit(0)
    if not os.wait()[1]:
        break
"""


def test_a_kill_at_any_point_leaves_a_whole_bundle_or_one_that_is_refused_and_then_repaired(tmp_path):
    before, after = save(tmp_path / "a"), save(tmp_path / "b", b"2")
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "runs"], cwd=Path(__file__).parents[2], check=True)
    left = []
    for folder in tmp_path.glob("runs/*/out"):
        assert list(folder.parent.iterdir()) == [folder]
        try:
            left.append(read_bundle(folder).files)
        except BadInput as error:
            assert "has not finished saving" in str(error)
            left.append(None)
        files = save(folder, b"3")
        assert read_bundle(folder).files == files
        visible = {name: content for name, content in contents(folder).items() if not name.startswith(".verifier-")}
        assert visible.pop("manifest.json") and visible == files | {"notes.txt": b"mine"}
    assert left.count(before) + left.count(after) + left.count(None) == len(left)
    assert min(left.count(before), left.count(after)) > 2
    assert left.count(None) == 6  # one for each file that changes, and one for the manifest


def test_a_file_that_appears_at_any_point_of_the_saving_stays(folder, monkeypatch):
    written = {}
    for method in "replace", "write_bytes", "unlink":

        def busy(*args, real=getattr(Path, method)):  # noqa: B008
            for inner in "", "networks/", "certificates/":
                (folder / (name := f"{inner}log{len(written)}")).write_text("mine")
                written[name] = b"mine"
            return real(*args)

        monkeypatch.setattr(Path, method, busy)
    save(folder, b"2")
    assert len(written) > 30 and written.items() <= contents(folder).items()


def test_the_folder_stays_the_same_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    files = save(Path(), b"2")
    assert read_bundle(Path()).files == read_bundle(folder).files == files
    assert [path.name for path in folder.parent.iterdir()] == ["out"]


def test_an_interrupt_waits_until_the_bundle_is_whole(folder, monkeypatch):
    real = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *args: (signal.raise_signal(signal.SIGINT), real(*args)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            save(folder, b"2")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert read_bundle(folder).files["problem.toml"] == b"2"


@pytest.mark.parametrize("name", ["problem.toml", "networks/n1.onnx", certificate_path("toy", b"1"), "manifest.json"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda p: p.write_bytes(b"\xff{"), lambda p: (p.unlink(), os.mkfifo(p))])
def test_damage_is_named(folder, name, harm):
    harm(folder / name)
    with pytest.raises(BadInput, match=name):
        read_bundle(folder)


def test_a_changed_or_missing_view_is_only_left_out(folder):
    (folder / "report.html").unlink()
    (folder / "result.json").write_text("{}")
    assert not {"report.html", "result.json"} & read_bundle(folder).files.keys()


def test_a_newer_format_asks_for_an_upgrade(folder):
    edit_manifest(folder, lambda manifest: manifest.update(format=bundle.FORMAT + 1, files=[], signatures=[]))
    with pytest.raises(BadInput, match=rf"format {bundle.FORMAT + 1}.*upgrade"):
        read_bundle(folder)


@pytest.mark.parametrize("name", ["../x", "networks/../../x", "networks/..", "{}/x", "networks/..\\x", "networks//x"])
def test_no_path_reaches_outside(folder, name):
    (folder.parent / "x").write_bytes(b"x")
    edit_manifest(folder, lambda manifest: manifest["files"].update({name.format(folder.parent): digest(b"x")}))
    for action in (read_bundle, save):
        with pytest.raises(BadInput, match="not a path"):
            action(folder)
    assert (folder.parent / "x").exists()


@pytest.mark.parametrize("name", ["networks", "problem.toml", "manifest.json", "report.html"])
def test_no_link_reaches_outside(folder, name):
    (folder / name).symlink_to((folder / name).rename(folder.parent / name))
    for action in (read_bundle, save):
        with pytest.raises(BadInput, match="link"):
            action(folder)


def test_an_unlisted_certificate_is_damage(folder):
    edit_manifest(folder, lambda manifest: manifest["certificates"].update(main=["certificates/other.json"]))
    with pytest.raises(BadInput, match=r"other\.json"):
        read_bundle(folder)


def test_size_is_limited_before_reading(folder):
    os.truncate(folder / "problem.toml", bundle.MOST_BYTES + 1)
    with pytest.raises(BadInput, match="too large"):
        read_bundle(folder)


@pytest.mark.parametrize(
    ("name", "content", "saved"),
    [
        ("problem.toml", b"a\r\nb\n", b"a\nb\n"),
        ("problem.toml", b"a\r\nb\r\n", None),
        ("problem.toml", b"a\r\nb\rc\n\n", None),
        ("networks/n.onnx", b"a\r\nb\n", None),
    ],
)
def test_only_a_text_file_with_mixed_line_endings_is_changed(name, content, saved):
    assert bundle.uniform(name, content) == (saved or content)


@pytest.mark.parametrize("name", ["manifest.json", "problem.toml"])
def test_a_pointer_of_git_lfs_is_named(folder, name):
    (folder / name).write_text(f"version https://git-lfs.example/spec/v1\noid sha256:{digest(b'1')}\nsize 1\n")
    with pytest.raises(BadInput, match=f"{name} is a Git LFS pointer"):
        read_bundle(folder)


@pytest.mark.parametrize(
    ("entry", "named"), [('"arithmetic.onnx"', False), ('{path = "n.onnx"}', False), ('{arithmetic = "exact"}', True)]
)
def test_whether_a_problem_names_an_arithmetic(entry, named):
    problem = SimpleNamespace(files={"problem.toml": f"[networks]\nnet = {entry}".encode()})
    assert bundle.names_arithmetic(problem) == named


def test_the_first_format_changes_no_guarantee_that_had_no_region():
    problem = read(source({"x": "x/2"}, 'kind = "reach"; horizon = 1; from = {x = 0}'))
    assert bundle.migrated(problem, 1).guarantees == problem.guarantees
