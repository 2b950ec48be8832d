"""The public function for a store's trend."""

from pathlib import Path

from harness.core.errors import InputError
from harness.files.opening import StrPath
from harness.store.sealed import refuse_a_run
from harness.trends.rendering import write_trend_page
from harness.trends.result import Trend
from harness.trends.series import trend_of


def trend(store: StrPath = "runs", *, out: StrPath | None = None) -> Trend:
    """Each arm's scores over the store's runs. The chart goes to `out`, or into the store."""
    folder = Path(store)
    refuse_a_run(folder, "name the store that holds it")
    result = trend_of(folder)
    if not (result.series or result.left_out):
        raise InputError(f"{folder} holds no sealed run: name the config's `store`")
    page = folder / "trend.html" if out is None else Path(out)
    refuse_a_run(page.parent)
    write_trend_page(result, page)
    return result.model_copy(update={"page": page})
