"""Fits leave the process as they found it, and keep within its limits."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tflogreg
from tflogreg import families as f
from tflogreg import memory
from tflogreg.solvers import Design, Penalty, fit
from tflogreg.solvers.data import machine

_random = np.random.default_rng(0)
X = _random.normal(size=(30_000, 80))
Y = X[:, 0] + _random.logistic(size=len(X)) > 0


def fitted(x=X, rows=None):
    return fit(Design.from_arrays(x[:rows], Y[:rows]), f.TwoClass(f.Logit()), Penalty(l2=1e-3))


def test_overlapping_fits_in_threads_give_blas_its_threads_back():
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        actual = threadpool_info()
        assert all(
            result.solution.converged for result in pool.map(fitted, [X] * 6, [9000, 300] * 3)
        )
        assert threadpool_info() == actual
        with threadpool_limits(2, "blas"):  # The pool's threads have not kept the right to set it.
            assert threadpool_info() == before


def test_the_number_of_threads_changes_no_bit():
    with threadpool_limits(1, "blas"):
        assert machine.thread_count() == 1
        alone = fitted().kernel
    np.testing.assert_array_equal(fitted().kernel, alone)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Needs Linux.")
def test_a_forked_child_fits_within_its_cpu_affinity_and_without_tensorflow():
    script = """
import os, signal, sys
import numpy as np
from tflogreg import families as f, solvers as s
from tflogreg.solvers.data import machine
x = np.random.default_rng(0).normal(size=(30_000, 80))
design = s.Design.from_arrays(x, x[:, 0] > 0)
run = lambda: s.fit(design, f.TwoClass(f.Logit()), s.Penalty(l2=0.1)).solution
expected = run()
if not os.fork():
    signal.alarm(300)
    is_same = run() == expected
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os._exit(not (is_same and machine.thread_count() == 1))
assert os.wait()[1] == 0 and not {"tensorflow", "keras"} & set(sys.modules)
"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(tflogreg.__file__).parents[1], check=True
    )


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/jobs/own", "jobs/memory.max"), ("4:memory:/docker/1", "memory/memory.limit_in_bytes")],
    ids=["version 2", "version 1"],
)
def test_a_cgroup_limit_keeps_the_features_from_being_copied(line, file, tmp_path, monkeypatch):
    x = X + 100  # The offset has to be taken out.
    expected = fitted(x).kernel
    assert Design.from_arrays(x, Y).chunks is not None
    for name, text in {
        "own": f"{line}\n",
        "jobs/own/memory.max": "max\n",
        file: str(psutil.Process().memory_info().rss // 2),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert Design.from_arrays(x, Y).chunks is None
    np.testing.assert_allclose(fitted(x).kernel, expected, atol=1e-7)
