import sys
import types

import pytest

from tflogreg.experiments.progress import progress_bar


@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize("place", ["log", "terminal", "notebook"])
def test_a_bar_is_drawn_only_where_someone_watches(capsys, monkeypatch, place, wanted):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    shell = types.SimpleNamespace(kernel=1) if place == "notebook" else None
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    progress_bar(wanted, desc="Counting").close()
    assert ("Counting" in capsys.readouterr().err) == (wanted and place != "log")
