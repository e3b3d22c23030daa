"""Every kind of bag gives the same messages, and a damaged one gives what it can."""

import gzip
import json
import math
import os
import re
import shutil
import sqlite3
import struct
import sys
import tracemalloc
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.engine.ingest.bags.writers import IMAGE, SCAN, T, header, mcap_cdr, mcap_raw, ros1, ros2
from tracker.engine.ingest.recordings import is_recording, read_recording
from tracker.errors import TrackerError

SCANS = [
    (T + n / 4, "/scan", SCAN, header(T + n / 4) | {"angle_min": -0.5, "ranges": [n, math.inf, *[2.5] * 60]})
    for n in range(60)
]


def read(path):
    found = list(read_recording(path))
    errors = [str(each) for each in found if isinstance(each, TrackerError)]
    return [each for each in found if not isinstance(each, TrackerError)], errors


def numbers(messages):
    return [json.loads(each.payload)["ranges"][0] for each in messages]


def gzipped(path, messages):
    path.write_bytes(gzip.compress(ros1(path, messages).read_bytes()))
    return path


def bare(path, messages):
    return next(ros2(path, messages).glob("*.db3"))


WRITERS = {
    "a.bag": ros1,
    "bz2.bag": partial(ros1, compression="BZ2"),
    "lz4.bag.active": partial(ros1, compression="LZ4"),
    "a.bag.gz": gzipped,
    "no ending": ros1,
    "folder": ros2,
    "bare": bare,
    "by file": partial(ros2, compression="FILE"),
    "by message": partial(ros2, compression="MESSAGE"),
    "mcap folder": partial(ros2, storage="MCAP"),
    "mcap by file": partial(ros2, storage="MCAP", compression="FILE"),
    "zstd.mcap": mcap_cdr,
    "lz4.mcap": partial(mcap_cdr, compression="LZ4"),
    "json.mcap": mcap_raw,
    "unchunked.mcap": partial(mcap_raw, use_chunking=False),
    "unlisted.mcap": partial(mcap_raw, repeat_schemas=False, use_statistics=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_gives_a_bridges_json(tmp_path, name):
    path = WRITERS[name](tmp_path / name, SCANS)
    messages, errors = read(path)
    assert is_recording(path) and not errors
    assert [(each.at, each.topic) for each in messages] == [
        (pytest.approx(it[0], abs=1e-6), it[1]) for it in SCANS
    ]
    last = json.loads(messages[-1].payload)
    assert (last["angle_min"], last["ranges"]) == (-0.5, SCANS[-1][3]["ranges"])
    keys = ("secs", "nsecs") if ".bag" in name or name == "no ending" else ("sec", "nanosec")
    assert last["header"]["stamp"] == dict(zip(keys, (T + 14, 750_000_000), strict=True))


def test_ros1_fields_are_read_as_the_format_lays_them_out(tmp_path):
    definition = "int8 OFF=0\nstring from\nduration wait\nuint8[] data\nPart[2] parts\nstring[] words\n"
    definition += "=" * 80 + "\nMSG: own/Part\nbool on\n"
    data = struct.pack("<I2siiI2B2?II1s", 2, "é".encode(), -3, 5, 2, 7, 255, True, False, 1, 1, b"a")
    (message,), _ = read(mcap_raw(tmp_path / "a.mcap", [(T, "/a", "own/Whole", data)], "ros1", definition))
    assert json.loads(message.payload) == {
        "from": "é",
        "wait": {"secs": -3, "nsecs": 5},
        "data": [7, 255],
        "parts": [{"on": True}, {"on": False}],
        "words": ["a"],
    }


def test_a_definition_may_be_idl(tmp_path):
    definition = (
        "=" * 80 + "\nIDL: own/msg/Level\nmodule own { module msg { struct Level { double m; }; }; };"
    )
    written = [(T, "/a", "own/msg/Level", b"\0\1\0\0" + struct.pack("<d", 1.5))]
    assert read(mcap_raw(tmp_path / "a.mcap", written, "cdr", definition))[0][0].payload == b'{"m":1.5}'


@pytest.mark.parametrize("name", ["a.bag", "folder", "zstd.mcap"])
def test_a_bag_written_out_of_order_is_read_in_order(tmp_path, name):
    messages, _ = read(WRITERS[name](tmp_path / name, SCANS[1::2] + SCANS[::2]))
    assert numbers(messages) == list(range(60))


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("a.bag", "rosbag reindex"),
        ("bz2.bag", "rosbag reindex"),
        ("zstd.mcap", "mcap recover"),
        ("bare", ".recover"),
    ],
)
def test_a_file_that_is_cut_short_gives_its_start_and_says_so(tmp_path, name, remedy):
    path = WRITERS[name](tmp_path / name, SCANS)
    whole, counts = path.read_bytes(), []
    for size in range(len(whole) - 1000, 0, -len(whole) // 13):
        path.write_bytes(whole[:size])
        try:
            messages, errors = read(path)
        except TrackerError as error:
            assert "cannot be read as a bag" in str(error)
            continue
        assert numbers(messages) == list(range(len(messages)))
        assert remedy in errors[-1]
        counts.append(len(messages))
    assert counts == sorted(counts, reverse=True) and len(set(counts)) > 3 and counts[0] > 40


def test_the_open_chunk_of_a_killed_ros1_recorder_is_read(tmp_path):
    path = ros1(tmp_path / "a.bag", SCANS[:58])
    data = bytearray(path.read_bytes())
    place = data.index(b"index_pos=") + 10
    data[place : place + 8] = bytes(8)
    place = data.index(b"size=", data.rindex(b"op=\x05")) + 9
    end = place + 4 + int.from_bytes(data[place : place + 4], "little")
    path.write_bytes(data[: place - 4] + bytes(8) + data[place + 4 : end])
    messages, (error,) = read(path)
    assert numbers(messages) == list(range(58)) and "no index" in error


def test_a_killed_ros2_recorder_leaves_parts_and_a_log_but_no_metadata(tmp_path):
    (folder := tmp_path / "run? #1").mkdir()
    shutil.copy(bare(tmp_path / "a", SCANS[:30]), folder / "run_9.db3")
    with closing(sqlite3.connect(live := bare(tmp_path / "b", SCANS[30:]), isolation_level=None)) as database:
        database.executescript(
            "CREATE TEMP TABLE held AS SELECT * FROM messages; DELETE FROM messages;"
            "DROP TABLE message_definitions; PRAGMA journal_mode = WAL;"
            "INSERT INTO messages SELECT * FROM held"
        )
        for ending in ("", "-wal"):
            shutil.copy(f"{live}{ending}", folder / f"run_10.db3{ending}")
    messages, errors = read(folder)
    assert numbers(messages) == list(range(60)) and not errors


def test_the_earliest_ros1_bags_are_read(tmp_path):
    path = ros1(tmp_path / "a.bag", SCANS)
    data = path.read_bytes().replace(b"MSG: std_msgs/Header\n", b"MSG: roslib/Header\n\n\n")
    index = re.compile(rb"(op=\x04.{20,40}count=(....))....", re.DOTALL)
    data, changed = index.subn(lambda it: it[1] + struct.pack("<I", 20 * it[2][0]), data)
    path.write_bytes(data)
    messages, errors = read(path)
    assert changed and b"roslib" in data and len(messages) == 60 and not errors


def test_a_pipe_is_refused():
    source, sink = os.pipe()
    os.write(sink, b"#ROSBAG V2.0\n")
    with pytest.raises(TrackerError, match="from a pipe"):
        read(Path(f"/dev/fd/{source}"))
    os.close(source), os.close(sink)


def test_a_missing_part_is_named(tmp_path):
    metadata = ros2(tmp_path / "a", SCANS) / "metadata.yaml"
    metadata.write_text("rosbag2_bagfile_information: {relative_file_paths: [gone.db3, a/a.db3]}")
    messages, (error,) = read(metadata)
    assert len(messages) == 60 and "gone.db3: No such file" in error


def test_a_bad_message_costs_only_itself(tmp_path):
    messages, (error,) = read(ros1(tmp_path / "a.bag", [SCANS[0], (T + 0.1, "/scan", SCAN, b"?"), SCANS[1]]))
    assert numbers(messages) == [0, 1] and f"/scan at {T}.100" in error


@pytest.mark.parametrize(
    ("name", "encoding", "definition", "words"),
    [
        ("own/msg/Level", "cdr", "", "does not define the type 'own/msg/Level'; rewrite it"),
        ("own/Level", "ros1", "float64[ a", "definition of own/msg/Level cannot be read"),
        ("own/it's", "ros1", "float64 a", "not the name of a ROS type"),
        ("own.Level", "protobuf", "", "encoding is 'protobuf'"),
    ],
)
def test_a_topic_that_cannot_be_decoded_is_named_once(tmp_path, name, encoding, definition, words):
    _, (error,) = read(mcap_raw(tmp_path / "a.mcap", [(T, "/a", name, b"1234")] * 3, encoding, definition))
    assert "all of /a" in error and words in error


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (b"time,x\n", "starts like no ROS 1 bag"),
        (b"#ROSRECORD V1.2\n", "rosbag fix"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_what_is_no_bag_is_refused(tmp_path, content, words):
    (tmp_path / "a.bag").write_bytes(content)
    with pytest.raises(TrackerError, match=words):
        read(tmp_path / "a.bag")


def test_a_folder_must_be_one_bag(tmp_path):
    with pytest.raises(TrackerError, match="holds no ROS 2 bag"):
        read(tmp_path)
    ros1(tmp_path / "monday.bag", SCANS), ros1(tmp_path / "friday.bag", SCANS)
    with pytest.raises(TrackerError, match="several bags"):
        read(tmp_path)


def test_without_the_extra_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tracker.engine.ingest.bags.reading", None)
    with pytest.raises(TrackerError, match="pip install"):
        read(ros1(tmp_path / "a.bag", SCANS))


@pytest.mark.parametrize("write", [ros1, ros2, mcap_cdr])
def test_memory_does_not_grow_with_the_bag(tmp_path, write):
    path = write(tmp_path / "a", [(T + n, "/camera", IMAGE, {"encoding": "x" * 50_000}) for n in range(200)])
    next(read_recording(path))
    tracemalloc.start()
    count = sum(1 for _ in read_recording(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200 and peak < 2_000_000
