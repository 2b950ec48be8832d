"""A project that is run again and again, with the calls of each time counted."""

from collections import Counter

import yaml

from tests.support.projects import simple_cases

TABLES = ("cases", "sessions", "turns", "scores", "usage")


def criterion(name, question=None):
    anchors = {0: f"Not {name}", 4: f"Very {name}"}
    return {"name": name, "question": question or f"Is it {name}?", "anchors": anchors}


class Nights:
    """Two arms that declare a revision, on four cases at depth 2: 24 + 16 + 24 calls."""

    def __init__(self, project):
        self.project, self.server = project, project.server
        self.count = 0
        project.configure(cases=simple_cases(4), arms=self.arms("a", "b"))

    def arms(self, *names, revision="1", **settings):
        declared = {"revision": revision} if revision else {}
        return {name: self.server.role(f"arm-{name}", **declared, **settings) for name in names}

    def rubric(self, *criteria):
        content = {"name": "r", "version": 1, "criteria": list(criteria)}
        self.project.write("rubric.yaml", yaml.safe_dump(content))
        self.project.configure(judge=self.server.role("judge", rubric="rubric.yaml"))

    def paid(self, work):
        """Do the work, and count its calls by role, without the start-up and drift checks."""
        self.server.requests.clear()
        self.server.rechecks.clear()
        self.result = work()
        return dict(Counter(body["model"].partition("-")[0] for body in self.server.calls()))

    def run(self, **options):
        self.count += 1
        return self.paid(lambda: self.project.run(f"night-{self.count}", **options))

    def tables(self):
        """The latest run's tables, without what says who paid."""
        return [self.project.table(n).drop("reused", strict=False).to_dicts() for n in TABLES]

    def assert_as_fresh(self):
        tables = self.tables()
        self.run(fresh=True)
        assert tables == self.tables()
