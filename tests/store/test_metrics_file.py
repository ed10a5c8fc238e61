import json

import pytest

from gantrain._store.events import MetricsFile

pytestmark = pytest.mark.unoptimized


def lines(folder):
    return (folder / "metrics.jsonl").read_text().splitlines()


def append(folder, text):
    with (folder / "metrics.jsonl").open("a") as file:
        file.write(text)


@pytest.mark.parametrize("mine", ['{"step": 99}\n', "a note without a line break"])
def test_a_scripts_lines_stay_and_logging_goes_on_across_a_resume(tmp_path, mine):
    append(tmp_path, mine)
    metrics = MetricsFile(tmp_path, 0)
    for step in 1, 2, 3, 4:
        metrics.add(step, {"a": step})
        if step in (1, 3):
            append(tmp_path, mine)
    append(tmp_path, '{ "step": 5, "a')
    resumed = MetricsFile(tmp_path, 2)
    resumed.add(3, {"a": 30})
    resumed.add(2, {"b": 20})
    ours = [json.loads(line) for line in lines(tmp_path) if line != mine.strip()]
    assert ours == [{"step": 1, "a": 1}, {"step": 2, "a": 2, "b": 20}, {"step": 3, "a": 30}]
    assert lines(tmp_path).count(mine.strip()) == 3


def test_logging_goes_on_in_a_file_that_was_removed(tmp_path):
    metrics = MetricsFile(tmp_path, 0)
    metrics.add(1, {"a": 1})
    (tmp_path / "metrics.jsonl").unlink()
    metrics.add(2, {"a": 2})
    assert lines(tmp_path) == ['{ "step": 2, "a": 2}']
