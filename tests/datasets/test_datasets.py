import hashlib
import socket

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from sklearn_ite.datasets import (
    SIMULATIONS,
    _files,
    fetch_acic2016,
    fetch_ihdp,
    fetch_jobs,
    make_simulation,
)
from sklearn_ite.datasets._files import fetch_file


@pytest.mark.parametrize("design", SIMULATIONS)
def test_simulations_match_their_ground_truth(design):
    data = make_simulation(design, n_samples=40_000, n_features=6, random_state=0)
    residual = data.y - np.where(data.t == 1, data.mu1, data.mu0)
    assert abs(residual.mean()) < 0.04
    assert abs(np.mean((data.t - data.propensity) * data.X[:, 0])) < 0.01
    assert_array_equal(data.ite, data.mu1 - data.mu0)
    mean_difference = data.y[data.t == 1].mean() - data.y[data.t == 0].mean()
    assert mean_difference - data.ite.mean() > 0.1


def test_a_download_is_verified_and_cached(server_factory, tmp_path, monkeypatch):
    (tmp_path / "file.csv").write_bytes(b"a,b")
    base_url = server_factory(tmp_path)
    monkeypatch.setenv("SKLEARN_ITE_DATA", str(tmp_path / "home"))
    with pytest.raises(OSError, match="checksum"):
        fetch_file("set/file.csv", base_url, "0" * 64, None)
    assert list((tmp_path / "home/set").iterdir()) == []
    checksum = hashlib.sha256(b"a,b").hexdigest()
    path = fetch_file("set/file.csv", base_url, checksum, None)
    assert path.read_bytes() == b"a,b"
    path.write_bytes(b"edited")
    assert (
        fetch_file("set/file.csv", base_url, checksum, None).read_bytes() == b"edited"
    )


def test_an_html_response_is_not_cached_as_an_archive(server_factory, tmp_path):
    source_path, cached_path = tmp_path / "file.npz", tmp_path / "home/file.npz"
    source_path.write_text("<html>Please log in</html>")
    base_url = server_factory(tmp_path)
    with pytest.raises(OSError, match="not a zip archive"):
        fetch_file("file.npz", base_url, None, cached_path.parent)
    assert list(cached_path.parent.iterdir()) == []
    source_path.rename(cached_path)  # Release 0.2.0 cached such responses.
    np.savez(source_path, x=1)
    assert np.load(fetch_file("file.npz", base_url, None, cached_path.parent))["x"] == 1


def test_a_stalled_server_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "_TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        base_url = f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}/"
        with pytest.raises(OSError, match=r"timed out\. Put the file there"):
            fetch_file("file.csv", base_url, "0" * 64, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_fetch_jobs_rejects_files_with_other_content(tmp_path):
    (tmp_path / "jobs").mkdir()
    columns = dict.fromkeys(["t", "yf", "e"], np.ones((4, 10)))
    for subset in ("train", "test"):
        path = tmp_path / f"jobs/jobs_DW_bin.new.10.{subset}.npz"
        np.savez(path, x=np.ones((4, 17, 10)), **columns)
    with pytest.raises(OSError, match="not the published Jobs data"):
        fetch_jobs(data_home=tmp_path)


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="realization"):
        fetch_ihdp(0)
    with pytest.raises(ValueError, match="subset"):
        fetch_jobs(subset="validation")
    with pytest.raises(ValueError, match="stepwise"):
        make_simulation("steps")


def test_benchmarks_match_published_statistics(data_home):
    ihdp = fetch_ihdp(100)
    assert ihdp.ite[ihdp.t == 1].mean() == pytest.approx(4, abs=0.3)
    assert_array_equal(fetch_ihdp(100, subset="test").X, ihdp.X[672:])
    assert fetch_jobs(10).att == pytest.approx(0.07794, abs=1e-5)
    assert fetch_jobs(subset="train").X.shape == (2570, 17)
    acic = fetch_acic2016(5)
    assert acic.X.shape == (4802, 58)
    assert abs(np.mean(acic.y - np.where(acic.t == 1, acic.mu1, acic.mu0))) < 0.1


def test_imbalance_separates_the_arms(data_home):
    auc_scores = []
    for imbalance in (0, 0.5, 1):
        data = fetch_ihdp(imbalance=imbalance)
        assert (len(data.t), data.t.sum()) == (400, 139)
        model = LogisticRegression(max_iter=1000).fit(data.X, data.t)
        auc_scores.append(roc_auc_score(data.t, model.decision_function(data.X)))
    assert auc_scores[0] + 0.1 < auc_scores[1] + 0.05 < auc_scores[2]
