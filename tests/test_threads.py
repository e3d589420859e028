import pytest
import threadpoolctl
from support import QUICK

import raysearch
from raysearch import threads
from raysearch.models.cascade import stages
from raysearch.models.cascade.settings import CascadeSettings
from raysearch.runs import workflows


def blas_threads():
    return {each["num_threads"] for each in threadpoolctl.threadpool_info() if "scipy_openblas" in each["filepath"]}


class Reached(Exception):
    pass


@pytest.fixture(autouse=True)
def two_threads():
    with threads.one_for_blas():  # loads the libraries
        pass
    with threadpoolctl.threadpool_limits(2, "blas"):
        yield
        assert blas_threads() == {2}


def test_jobs_and_the_cascade_work_with_one_thread(monkeypatch, tmp_path):
    def report(*_, **__):
        raise Reached(blas_threads())

    monkeypatch.setattr(workflows, "train", report)
    monkeypatch.setattr(stages.Stages, "sift", report)
    case = raysearch.get_case("allsky-20-short")
    with pytest.raises(Reached, match=r"\{1\}"):
        raysearch.train(**QUICK, out=tmp_path)
    with pytest.raises(Reached, match=r"\{1\}"):
        CascadeSettings().detector(case).score(raysearch.noise_windows(case, 1), 432000)
