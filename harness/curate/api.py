"""From logs to a suite, and how much the simulator is like the users in them."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from harness.core.config.curate import CurateSpec, Cutoff, Order
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.curate.estimate import estimate_curation
from harness.curate.fidelity import sample_replies
from harness.curate.fidelity_run import check_fidelity
from harness.curate.masking import masked
from harness.curate.output import CurationFiles, curate
from harness.curate.pool import Pool
from harness.curate.result import Curation, Fidelity
from harness.files.config import ConfigSource, load_config
from harness.files.documents import validate
from harness.files.opening import StrPath
from harness.logs.conversations import read_conversations, tolerance
from harness.logs.sources import Logs, source_of
from harness.runner.spending import Spending


def curate_suite(
    logs: Logs,
    config: ConfigSource,
    top_k: int,
    out: StrPath,
    *,
    columns: Mapping[str, str] | None = None,
    cutoff: Cutoff | None = None,
    order: Order | None = None,
    seed: int | None = None,
    skip_unreadable: bool = False,
    fresh: bool = False,
    ray: str | None = None,
) -> Curation:
    """Write the `top_k` cases that best tell assistants apart, in rank order, and a report.

    `out` is a .jsonl file or a folder. The same `out` resumes, and a larger `top_k` extends it.
    """
    loaded = load_config(config, seed=seed, fresh=fresh or None)
    loaded = _for_curation(loaded, top_k, cutoff, order)
    spec = loaded.curate
    files = CurationFiles.at(Path(out))
    files.refuse_to_lose_work()
    unreadable, on_unreadable = tolerance(skip_unreadable)
    pool = Pool(read_conversations(logs, columns, on_unreadable=on_unreadable), spec, loaded.seed)
    return curate(pool, _shown(unreadable, spec), loaded, top_k, files, ray)


def dry_curate(
    logs: Logs,
    config: ConfigSource,
    top_k: int,
    *,
    columns: Mapping[str, str] | None = None,
    cutoff: Cutoff | None = None,
    order: Order | None = None,
    seed: int | None = None,
    skip_unreadable: bool = False,
    fresh: bool = False,
) -> Spending:
    """Count the calls that `curate_suite` would make, with no model up."""
    loaded = load_config(config, seed=seed, fresh=fresh or None)
    loaded = _for_curation(loaded, top_k, cutoff, order)
    conversations = read_conversations(logs, columns, on_unreadable=tolerance(skip_unreadable)[1])
    return estimate_curation(Pool(conversations, loaded.curate, loaded.seed), loaded, top_k)


def _for_curation(config: Config, top_k: int, cutoff: Cutoff | None, order: Order | None) -> Config:
    given = {name: value for name, value in (("cutoff", cutoff), ("order", order)) if value}
    spec = validate(CurateSpec, dict(config.curate) | given, "option")
    if config.judge is None:
        raise InputError("the config needs a `judge`, to rate turns and to write briefs")
    if top_k < 1:
        raise InputError("--top-k must be 1 or more")
    return config.model_copy(update={"curate": spec})


def dry_fidelity(config: ConfigSource, *, sample: int = 200) -> Spending:
    """Count the calls that `simulator_fidelity` would make. It keeps no run, and reuses nothing."""
    loaded = load_config(config)
    roles = [role for role, spec in (("user", loaded.user), ("judge", loaded.judge)) if spec]
    return Spending.of(loaded, Counter({(role, ""): sample for role in roles}), {})


def simulator_fidelity(
    logs: Logs,
    config: ConfigSource,
    *,
    sample: int = 200,
    columns: Mapping[str, str] | None = None,
    seed: int | None = None,
    skip_unreadable: bool = False,
) -> Fidelity:
    """Give the simulator `sample` logged replies, and compare its next turns with the real ones."""
    loaded = load_config(config, seed=seed)
    if loaded.user is None:
        raise InputError("the config needs a `user`: the simulator to check")
    if sample < 1:
        raise InputError("--sample must be 1 or more")
    unreadable, on_unreadable = tolerance(skip_unreadable)
    conversations = read_conversations(logs, columns, on_unreadable=on_unreadable)
    if not (moments := sample_replies(conversations, sample, loaded.seed, loaded.curate.mask)):
        raise InputError(f"{source_of(logs)}: no conversation has a reply to a user")
    return check_fidelity(moments, _shown(unreadable, loaded.curate), loaded)


def _shown(problems: list[str], spec: CurateSpec) -> list[str]:
    """A problem may quote the value that could not be read."""
    return [masked(each) for each in problems] if spec.mask else problems
