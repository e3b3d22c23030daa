import gzip

import pytest

from tracker import load_network
from tracker.base.files import read_unzipped
from tracker.errors import TrackerError


@pytest.mark.parametrize(("name", "pack"), [("plain.yaml.gz", bytes), ("packed.yaml", gzip.compress)])
def test_content_and_not_the_name_says_whether_a_file_is_gzipped(name, pack, tmp_path):
    (path := tmp_path / name).write_bytes(pack(b"variables: {rain: {probs: 0.25}}"))
    assert load_network(path).prior("rain").tolist() == pytest.approx([0.75, 0.25])


def test_the_limit_counts_unpacked_bytes(tmp_path):
    (path := tmp_path / "zeros").write_bytes(gzip.compress(bytes(1000)))
    assert read_unzipped(path, 1000, "too large") == bytes(1000)
    with pytest.raises(TrackerError, match="zeros: too large"):
        read_unzipped(path, 999, "too large")
