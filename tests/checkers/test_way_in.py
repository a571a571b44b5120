"""On the way to a checker, a file's size is limited, and the loop stays the one that was stated."""

import pytest

from tests.loops import held, judged, network, scheme, stated
from verifier.checkers.idealised import AsDisturbance
from verifier.checkers.trajectory import Path
from verifier.checkers.witness import Violation, Witness
from verifier.guarantee.bundle import read_member
from verifier.problem.errors import BadInput


def test_a_file_above_the_limit_is_not_read(tmp_path):
    (tmp_path / "manifest.json").write_bytes(b"1234")
    assert read_member(tmp_path, "manifest.json", 4) == b"1234"
    with pytest.raises(BadInput, match="too large"):
        read_member(tmp_path, "manifest.json", 3)


def test_rounding_counts_as_a_disturbance_only_if_a_certificate_says_so():
    keys = 'kind = "stability"; near = {x = 0}; from = {x = [0, 1]}; always = "x < 0.9"'
    loop, guarantee = stated({"x": "u/2"}, keys, network("Tanh", arithmetic="float32") + held("net(x)"))
    witness = Witness(Violation(Path((1.0,), 0, scheme(loop))))
    assert judged(loop, guarantee, witness).verdict == "refuted"
    assert judged(loop, guarantee, witness, AsDisturbance()).verdict == "unproved"
