"""From a pool of conversations to a suite on disk, with its report."""

from pathlib import Path
from typing import NamedTuple, Self

from harness.core.case import suite_hash
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.curate.pool import Pool
from harness.curate.rendering import curation_page
from harness.curate.result import Curation
from harness.curate.selection import cases_of, choice_of, spread_of
from harness.curate.selector import CaseSelector, choose_cases
from harness.logs.suites import CURATION_REPORT
from harness.report.page import write_page
from harness.runner.loop import run_async
from harness.store.files import file_hash, replacing, write_atomically
from harness.store.run_folder import RunFolder
from harness.store.suite import Suite

_ROUND_SIZES = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000)


class CurationFiles(NamedTuple):
    suite: Path
    report: Path
    page: Path
    work: Path
    """Kept afterwards, so that a larger K extends the suite with the same ratings."""

    @classmethod
    def at(cls, out: Path) -> Self:
        if out.suffix.lower() in (".json", ".yaml", ".yml") or (
            out.is_file() and out.suffix.lower() != ".jsonl"
        ):
            raise InputError(f"{out}: a suite is written to a .jsonl file or to a folder")
        suite = out if out.suffix.lower() == ".jsonl" else out / "suite.jsonl"
        report = suite.with_name(f"{suite.stem}.{CURATION_REPORT}")
        return cls(
            suite, report, report.with_suffix(".html"), suite.with_name(f".{suite.stem}.work")
        )

    @property
    def written(self) -> Path:
        """Has an entry for the hash of each version of the suite."""
        return self.work / "written"

    def refuse_to_lose_work(self) -> None:
        if self.suite.exists() and not (self.written / file_hash(self.suite)).exists():
            raise InputError(
                f"{self.suite} exists, and is not as curation left it: name a new --out"
            )


def curate(
    pool: Pool,
    unreadable: list[str],
    config: Config,
    top_k: int,
    files: CurationFiles,
    ray: str | None,
) -> Curation:
    if not pool.entries:
        steps = ", ".join(f"{n:,} {step}" for step, n in pool.removed.items() if n)
        raise InputError(f"no conversation is left after cleaning, which removed {steps}")
    with RunFolder.claim(files.work) as folder:
        folder.begin({})
        selector = run_async(choose_cases(pool, config, top_k, folder, ray))
        if not selector.chosen:
            raise InputError(
                "every case is too long for a context: "
                "lower `depth`, the arms' `max_tokens` or `curate.reply_tokens`"
            )
        suite = Suite(files.suite.stem, cases_of(selector.chosen, pool, config.curate))
        curation = _report(selector, suite, unreadable, top_k, files)
        files.refuse_to_lose_work()
        with replacing(files.suite) as draft:
            with draft.open("wb") as lines:
                lines.writelines(map(suite.line, range(len(suite))))
            write_atomically(files.written / file_hash(draft), b"")
        write_atomically(files.report, curation.model_dump_json(indent=2))
        write_page(files.page, "Curation", curation_page(curation))
    return curation


def _report(
    selector: CaseSelector, suite: Suite, unreadable: list[str], top_k: int, files: CurationFiles
) -> Curation:
    pool, spec, picks = selector.pool, selector.config.curate, selector.chosen
    dropped = {"unrated": len(selector.unrated), "too_long": selector.too_long.total()}
    below = len(pool.entries) - sum(dropped.values()) - len(suite)
    hashes = [entry.hash for entry in suite.entries]
    sizes = [*(size for size in _ROUND_SIZES if size < len(suite)), len(suite)]
    choices = [choice_of(pick, case, spec) for pick, case in zip(picks, suite, strict=True)]
    return Curation(
        suite=str(files.suite),
        report=str(files.page),
        cases=len(suite),
        top_k=top_k,
        suite_hash=suite.part.hash,
        hashes={size: suite_hash(hashes[:size]) for size in sizes},
        read=len(unreadable) + pool.logged.total(),
        removed={"unreadable": len(unreadable), **pool.removed, **dropped, "below_top_k": below},
        problems=[*unreadable, *selector.unrated],
        spread=spread_of(pool, picks, spec.mask),
        judge=str(selector.workers.setup.judge),
        settings=spec,
        seed=selector.config.seed,
        contexts=selector.workers.setup.contexts,
        notes=_notes(selector, top_k),
        choices=choices,
    )


def _notes(selector: CaseSelector, top_k: int) -> list[str]:
    picks, notes = selector.chosen, []
    rated = [pick for pick in picks if pick.ratings]
    if len(picks) < top_k:
        notes.append(f"{len(picks):,} cases are all that there is, of the {top_k:,} asked for.")
    if count := sum(all(each.observability is None for each in pick.ratings) for pick in rated):
        notes.append(f"{count:,} of the cases have no turn that the judge rated 3 or more.")
    if count := sum(len(pick.ratings) < pick.entry.turns for pick in rated):
        notes.append(f"{count:,} of the cases were rated only as far as the judge's context goes.")
    if count := sum(pick.brief is None for pick in picks):
        notes.append(f"{count:,} of the cases have no brief: the judge's could not be read.")
    notes += [f"{count:,} were too long for {role}." for role, count in selector.too_long.items()]
    if not selector.config.curate.mask:
        notes.append("Personal data is not masked.")
    return [*notes, *selector.workers.setup.notes]
