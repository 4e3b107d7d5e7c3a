"""Captures with known faults, in one store."""

from msprof_agent.settings import AggregatorSettings
from msprof_agent.simulate.job import HeavyStage, Job, SlowLink, SlowRank
from msprof_agent.simulate.run import simulate
from msprof_agent.web.service import PageService
from tests.support.browser import MARKUP
from tests.support.needs import shared
from tests.support.stores import Imported

JOBS = {
    "healthy": Job(nodes=1, steps=6, framework=True),
    "slow": Job(nodes=1, steps=6, framework=True, slow_ranks=(SlowRank(3),)),
    "stages": Job(nodes=4, stages=2, steps=6, heavy_stage=HeavyStage(1), slow_ranks=(SlowRank(21),)),
    "link": Job(steps=6, slow_links=(SlowLink((2, 10)),)),
    "wide": Job(shape="ddp", nodes=8, steps=4, layers=2, slow_links=(SlowLink((39, 47), 0.2),)),
    "hang": Job(nodes=1, steps=3, hung_rank=5),
    "missing": Job(steps=3, missing_ranks=frozenset({9})),
    "long": Job(nodes=1, devices=4, steps=128, layers=1, kernels=2, slow_ranks=(SlowRank(1),)),
    "damaged": Job(nodes=1, steps=6, slow_ranks=(SlowRank(3),)),
}
REAL = {"two-ranks": "data/hccl-2rank/runs", "real": "data/parsed/ddp-db-level2"}


class Samples:
    """Imports each capture when it is first asked for."""

    def __init__(self, folder):
        self.folder = folder
        self.store = folder / "store"
        self.service = PageService(AggregatorSettings(store=self.store, decode_workers=1))
        self._imported = {}

    def __getitem__(self, name):
        if name not in self._imported:
            self._imported[name] = Imported(self.folder, self._runs(name), name=name)
        return self._imported[name]

    def _runs(self, name):
        if name in REAL:
            return shared(REAL[name])
        runs = self.folder / name
        if name == "two-jobs":
            simulate(Job(nodes=1, devices=2, steps=6, host_prefix="a"), runs)
            simulate(Job(nodes=1, devices=4, steps=6, host_prefix="b", slow_ranks=(SlowRank(2),)), runs)
            return runs
        simulate(JOBS[name], runs)
        if name == "damaged":
            damage(runs)
        return runs


def damage(runs):
    """Give an operator a hostile name, leave every run unfinished, and add a file that no reader knows."""
    for dictionary in runs.rglob("*hash_dic.slice_0"):
        dictionary.write_text(dictionary.read_text().replace(":MatMul", f":{MARKUP}"))
        done = dictionary.with_name(f"{dictionary.name}.done")
        done.write_text(f"filesize:{dictionary.stat().st_size}\n")
    for end_info in list(runs.rglob("end_info*")):
        end_info.unlink()
    (min(runs.rglob("device_*/data")) / "mystery.data.0.slice_0").write_bytes(b"?" * 4321)
