"""The benchmarks' command line, cache and worker. No peer or data is required."""

import importlib
import importlib.metadata
import os
import re
import shlex
import sys
import time
from pathlib import Path

import pytest

from benchmarks import cache
from benchmarks.__main__ import list_suites, main, parse_command
from benchmarks.peers import (
    MissingPeerError,
    catenets,
    econml,
    grf,
    lightgbm,
    stochtree,
)
from benchmarks.worker import Worker, WorkerError, get_package_root

ROOT = Path(__file__).parents[2]
NUMBER = r"-?\d+\.\d+"


@pytest.fixture(autouse=True)
def _isolate_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "CACHE_DIRECTORY", tmp_path / "cache")


@pytest.fixture
def without_peers(monkeypatch, tmp_path):
    get_version = importlib.metadata.version

    def hide_peers(name):
        if name in ("catenets", "econml", "lightgbm", "stochtree"):
            raise importlib.metadata.PackageNotFoundError(name)
        return get_version(name)

    monkeypatch.setattr(importlib.metadata, "version", hide_peers)
    monkeypatch.setenv("PATH", str(tmp_path))
    grf.get_version.cache_clear()


def list_documented_commands():
    paths = [ROOT / "Makefile", ROOT / "README.rst", *ROOT.glob("doc/*.rst")]
    paths += ROOT.glob("doc/benchmarks/*.rst")
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    text = text.replace("$(REALIZATIONS)", "100").replace(
        "--tables NAME", "--tables ihdp"
    )
    return sorted(set(re.findall(r"python -m (benchmarks[^`\n]*)", text)))


def test_listing_describes_every_suite(capsys):
    main([])
    output = " ".join(capsys.readouterr().out.split())
    assert "regression" in list_suites()
    for name, summary in list_suites().items():
        assert f"{name} {summary.split()[0]}" in output


@pytest.mark.parametrize("suite", list_suites())
def test_every_command_prints_its_help(suite, capsys):
    module = importlib.import_module(f"benchmarks.suites.{suite}")
    commands = [[name] for name in getattr(module, "COMMANDS", ())]
    for command in [[], *commands]:
        with pytest.raises(SystemExit, match=r"^0$"):
            parse_command([suite, *command, "--help"])
        assert " ".join([suite, *command]) in capsys.readouterr().out


@pytest.mark.parametrize("command", list_documented_commands())
def test_documented_command_parses(command):
    module, *arguments = shlex.split(command, comments=True)
    assert module == "benchmarks"
    if "--help" in arguments:
        with pytest.raises(SystemExit, match=r"^0$"):
            parse_command(arguments)
    else:
        parse_command(arguments)


def test_options_follow_the_annotations():
    command = "kinds coverage --designs zhou graded --known-propensity --n-jobs 2"
    assert parse_command(command.split())[1] == {
        "designs": ["zhou", "graded"],
        "replication_count": 300,
        "known_propensity": True,
        "first_seed": 1000,
        "n_jobs": 2,
    }
    assert parse_command(["kinds", "accuracy", "--methods"])[1]["methods"] == []


@pytest.mark.parametrize(
    "command",
    [
        "unknown",
        "kinds",
        "kinds coverage --designs unknown",
        "coverage",
        "confounders --designs",
    ],
)
def test_invalid_command_is_rejected(command):
    with pytest.raises(SystemExit, match=r"^2$"):
        parse_command(command.split())


def test_cache_covers_the_library_and_the_benchmarks():
    expected = get_package_root() / "sklearn_ite", ROOT / "benchmarks"
    assert expected == cache.SOURCE_DIRECTORIES


@pytest.mark.parametrize("changed_directory", ["library", "benchmarks"])
def test_code_change_invalidates_the_cache(changed_directory, monkeypatch, tmp_path):
    directories = tmp_path / "library", tmp_path / "benchmarks"
    for directory in directories:
        (directory / "package").mkdir(parents=True)
        (directory / "package/module.py").write_text("LIMIT = 1")
    monkeypatch.setattr(cache, "SOURCE_DIRECTORIES", directories)

    def call_in_new_run():
        cache.compute_source_digest.cache_clear()
        return cache.call_cached(os.urandom, 16)

    first = call_in_new_run()
    assert call_in_new_run() == first
    (tmp_path / changed_directory / "package/module.py").write_text("LIMIT = 2")
    assert call_in_new_run() != first


def test_peer_upgrade_invalidates_the_cache(monkeypatch):
    results = []
    for version in "1.0", "1.0", "1.1":
        monkeypatch.setattr(cache, "get_peer_version", lambda _, value=version: value)
        results.append(cache.call_peer_cached(os.urandom, 16))
    assert results[0] == results[1] != results[2]


@pytest.mark.usefixtures("without_peers")
@pytest.mark.parametrize("peer", [catenets, econml, grf, lightgbm, stochtree])
def test_missing_peer_is_named(peer):
    name = peer.__name__.rpartition(".")[2]
    with pytest.raises(MissingPeerError, match=f"{name} is not installed"):
        peer.get_version()


@pytest.mark.usefixtures("without_peers")
def test_missing_peer_exits_with_the_remedy():
    with pytest.raises(SystemExit, match=r"econml is not installed\. Run pip install"):
        main(["inference_speed", "econml_average", "--row-count", "200"])


def test_worker_imports_the_given_checkout(tmp_path):
    for package in "sklearn_ite", "benchmarks":
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
    with Worker(tmp_path) as worker:
        assert worker.call(get_package_root) == tmp_path


def test_worker_is_killed_at_the_timeout():
    with Worker() as worker, pytest.raises(TimeoutError, match=r"timeout=0\.01"):
        worker.call(time.sleep, 600, timeout=0.01)
    assert worker.peak_memory > 0


def test_worker_exit_is_reported():
    with Worker() as worker, pytest.raises(WorkerError, match="exited with 3"):
        worker.call(sys.exit, 3)


def test_regression_rejects_a_directory_without_the_package(tmp_path):
    with pytest.raises(SystemExit, match="does not contain a sklearn_ite package"):
        main(["regression", str(tmp_path)])


def mark_exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("command", "expected_pattern"),
    [
        ("confounders --designs weekday --replication-count 2", f"width {NUMBER} ±"),
        ("coverage tests --designs smooth --replication-count 1", f"Qini {NUMBER}"),
        ("kinds coverage --designs zhou --replication-count 1", f"covered {NUMBER}"),
        ("inference_speed average --row-count 200", f"true effect {NUMBER}"),
        mark_exhaustive(
            "conformance blocks --replication-count 1 --n-jobs 1",
            f"rmse_ratio {NUMBER}",
        ),
        mark_exhaustive(
            "slopes bands --designs vcnet --replication-count 1",
            f"simultaneous {NUMBER}",
        ),
        mark_exhaustive("reports level --designs plain --replication-count 1", "of 1"),
        mark_exhaustive(
            "intervals --methods CausalForest --datasets smooth --seed-count 1",
            f"geometric mean +{NUMBER}",
        ),
        mark_exhaustive(
            "scale interfaces --methods BLR --row-counts 200 --steps array frame",
            f"BLR +{NUMBER}",
        ),
        mark_exhaustive(
            "regression {root} --cases TLearner --row-counts 200 --repeat-count 1",
            f"predict one row +200 +{NUMBER}",
        ),
    ],
)
def test_suite_runs_at_a_small_size(command, expected_pattern, capsys):
    main([word.format(root=get_package_root()) for word in command.split()])
    assert re.search(expected_pattern, capsys.readouterr().out)
