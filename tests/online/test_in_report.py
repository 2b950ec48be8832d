import numpy as np

import harness
from harness.core.manifest import ArmInfo
from harness.online.ledger import read_entries
from tests.support.runs import make_results, write_run


def test_a_config_that_names_a_map_gets_forecasts_in_its_report(map_file, tmp_path):
    scores = np.linspace(0.3, 0.6, 20).reshape(10, 2)
    results = make_results({"old": {"engagement": scores}, "new": {"engagement": scores + 0.01}})
    results.manifest.arms.update({arm: ArmInfo(hash=arm, tier=1) for arm in ("old", "new")})
    run = write_run(tmp_path / "run", results, harness.Config(map=map_file))

    report = harness.load_report(run)
    assert [(arm.treatment, arm.call) for arm in report.forecast.arms] == [("new", "higher")]
    assert len(read_entries(tmp_path / "runs")[0]) == 1
    pages = [(run / name).read_text() for name in ("report.html", "report.md")]
    for shown in (str(report), *pages):
        assert "Forecast against old" in shown
