"""Tables in which the parts of a reading stand in columns."""

import pytest

from tracker.engine.ingest.table_messages import table_rows
from tracker.errors import TrackerError
from tracker.learning.truth import with_truth
from tracker.tables import read_table


@pytest.fixture
def write(tmp_path):
    def write(text, name="log.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_a_plain_id_is_the_landmarks_and_not_the_entitys(build, write):
    path, model = write("time,id,range\n1772442900,a,1\n1772442900,b,2\n1772442901,a,3\n"), build()
    assert [(entity, row["landmarks"]["id"]) for entity, row, _ in table_rows(path, model)] == [
        ("table", name) for name in "aba"
    ]
    truth = read_table(write("time,x\n1772442899,0\n1772442901,4\n", "truth.csv"))
    assert with_truth(read_table(path), truth, model)[0].column("true_x").to_list() == [2, 2, 4]


def test_plain_columns_feed_one_input_and_a_receivers_speed_is_no_label(build, write):
    model = build({}, {"gps": {}, "rear": {"measures": "gps"}})
    ((_, row, label),) = table_rows(write("time,lat,lon,speed,true_heading\n1772442900,51,13,36,90\n"), model)
    assert row == {"ts": 1772442900, "gps": {"lat": 51, "lon": 13}}
    assert label == {"ts": 1772442900, "heading": 90}


def test_the_error_names_the_columns_of_the_parts(build, write):
    with pytest.raises(TrackerError, match=r"fix\.x with fix\.y"):
        table_rows(write("time,x,y\n1772442900,1,2\n"), build({}))
