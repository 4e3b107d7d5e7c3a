"""When the watched folders are searched."""

from msprof_agent.agent import survey
from msprof_agent.agent.file_worker import FileWorker
from msprof_agent.agent.run_lister import RunLister
from tests.support.cluster import plant
from tests.support.runs import stated_run


async def test_a_change_to_a_watched_folder_brings_the_next_search_forward(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(survey, "_USUAL_SECONDS", 60)
    searches = survey.Survey([tmp_path], FileWorker(), RunLister())
    assert (await searches.poll(clock(), urgent=False)).runs == {}
    searches.rest_after(cpu_seconds=0.01)
    await clock.advance(0.5)
    assert await searches.poll(clock(), urgent=False) is None
    plant(stated_run(), tmp_path)
    assert list((await searches.poll(clock(), urgent=False)).runs) == [f"{tmp_path.name}/PROF_1"]
