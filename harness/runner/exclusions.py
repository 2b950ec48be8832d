"""What becomes of sessions that failed for a reason that may pass.

A few get a second chance, and then stand. Many mean an outage, so the run stays unfinished for a
later command to retry.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.analysis.result import Report
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.manifest import Manifest
from harness.runner.pool import Crew
from harness.runner.progress import Progress
from harness.runner.reporting import write_report
from harness.store.journal import Journal
from harness.store.unfinished import seal


@dataclass(frozen=True)
class Exclusions:
    config: Config
    journal: Journal
    sessions_per_arm: float
    accept: bool
    """Whether the user would rather have an invalid run than an unfinished one."""

    @property
    def too_many(self) -> bool:
        allowed = self.config.analysis.max_excluded * self.sessions_per_arm
        return any(n > allowed for n in Counter(k.arm for k in self.journal.provisional).values())

    async def work_and_retry(
        self, crew: Crew, units: Callable[[], Iterable[Any]], progress: Progress, arms: int
    ) -> None:
        """`units` gives those that are not finished, each time it is called."""
        failed_before = self.journal.provisional
        await crew.work(units(), progress, arms)
        if self.journal.provisional and not self.too_many:
            progress.done -= len(self.journal.provisional - failed_before)
            await crew.work(units(), progress, arms)

    def report_and_seal(self, folder: Path, manifest: Manifest) -> Report:
        """Seals unless a retry could make an invalid run valid."""
        if self.accept and self.too_many:
            manifest = manifest.model_copy(update={"accepted_exclusions": True})
        report = write_report(folder, manifest, self.config)
        if report.valid or self.accept or not self.journal.provisional:
            seal(folder, manifest)
        else:
            has_the_option = manifest.kind in ("run", "rescore")
            otherwise = ", and --accept-exclusions seals it as invalid" * has_the_option
            advice = f"The same --out retries what failed{otherwise}."
            say(f"{folder} stays unfinished. {advice}")
        return report
