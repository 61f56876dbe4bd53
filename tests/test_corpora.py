from subprocess import CompletedProcess

import pytest

from tests.corpora import KNOWN, RELAYED, SCORED, Miss, compare, read_known

MISS = Miss("score", "f.jsonl", "a", "ok, expected empty")


def passes(stdout, status, known=MISS):
    run = CompletedProcess(["check", "corpora/f.jsonl"], status, stdout, "")
    return compare({known}, [(known.check, "f.jsonl", run)])


def test_a_known_miss_passes(capsys):
    assert passes("a: ok, expected empty\nhealthy judged right: 2/2; others judged right: 0/1\n", 1)
    assert capsys.readouterr().out == "score f.jsonl: healthy judged right: 2/2; others judged right: 0/1\n"


def test_a_miss_that_is_gone_is_printed_and_passes(capsys):
    assert passes("right: 3/3\n", 0)
    assert "gone, so delete its line:\tscore\tf.jsonl\ta\tok, expected empty\n" in capsys.readouterr().out


@pytest.mark.parametrize(("exchange", "says"), [("b", "ok, expected empty"), ("a", "no verdict")])
def test_a_new_miss_is_printed_and_fails_though_the_count_is_the_same(exchange, says, capsys):
    assert not passes(f"{exchange}: {says}\nright: 2/3\n", 1)
    assert f"NEW MISS:\tscore\tf.jsonl\t{exchange}\t{says}\n" in capsys.readouterr().out


def test_the_counts_of_relayed_traffic_are_not_misses():
    stdout = "a: SILENT (degraded once)\ncorpora/f.jsonl: 1 degraded once: 1 SILENT\nhandled right: 1/2\n"
    assert passes(stdout, 1, Miss("traffic", "f.jsonl", "a", "SILENT (degraded once)"))


@pytest.mark.parametrize(
    ("stdout", "status", "why"),
    [
        ("", 1, "did not finish (exit 1)"),
        ("a: ok, expected empty\n", 1, "did not finish (exit 1)"),
        ("right: 3/3\n", -9, "did not finish (exit -9)"),
        ("right: 3/3\n", 1, "counted 0 misses, named 0 and exited 1"),
        ("right: 2/3\n", 1, "counted 1 misses, named 0 and exited 1"),
        ("right: 0/0\n", 0, "gave no verdicts"),
        ("a: no verdict\nright: 0/1\n", 1, "gave no verdicts"),
    ],
)
def test_a_broken_check_fails(stdout, status, why, capsys):
    assert not passes(stdout, status)
    assert capsys.readouterr().out.strip() == f"BROKEN: score f.jsonl {why}"


def test_a_known_miss_that_nothing_checks_fails():
    assert not compare({MISS}, [])


def test_the_known_misses_name_files_that_are_checked():
    for miss in read_known(KNOWN):
        assert miss.file in {"score": SCORED, "traffic": RELAYED}[miss.check]
