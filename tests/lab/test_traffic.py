import numpy as np
import pytest

from wiresum_lab.model.matrices import counts_of, lower_bound, mean_piece, read_counts
from wiresum_topologies.units import InputError

MATRIX = [[0, 1200], [35, 7]]


def test_zipf_shares_under_one_seeded_order():
    counts = counts_of("zipf", 16, 1 << 16, seed=3)
    assert (counts == counts[0]).all() and counts[0].sum() == 1 << 20
    falling = np.sort(counts[0])[::-1]
    assert falling / falling[0] == pytest.approx(np.arange(1, 17) ** -0.8, rel=1e-3)
    assert not np.array_equal(counts, counts_of("zipf", 16, 1 << 16, seed=4))


def test_the_bound_is_the_busiest_hosts():
    counts = np.array([[9, 9, 1], [9, 9, 2], [4, 6, 9]])
    assert lower_bound(counts, 4, "aab", {"a": 160, "b": 80}) == 8 * 4 * 10 / 80
    assert lower_bound(counts, 4, "aab", {"a": 160, "b": 0}) is None
    assert lower_bound(counts, 4, "aaa", {"a": 160}) is None


@pytest.mark.parametrize(
    "content",
    [
        b"0,1200\n35,7",
        b'\xef\xbb\xbf"0";"1200";\r\n;;\r\n35; 7;\r\n\r\n',
        "0\t1200\r35\t7\r".encode("utf-16"),
        b"# from np.savetxt, with spaces\n0.0e+00 1.2e+03\n 35   7.0 \n",
    ],
)
def test_a_csv_as_people_save_it(tmp_path, content):
    (path := tmp_path / "traffic.csv").write_bytes(content)
    assert read_counts(path, 2).tolist() == MATRIX


def test_a_file_is_taken_as_it_is_or_scaled(tmp_path):
    np.save(path := tmp_path / "traffic.npy", np.array(MATRIX, np.float32))
    piece = mean_piece(read_counts(path, 2))
    assert counts_of(str(path), 2, piece, 0).tolist() == MATRIX
    assert counts_of(str(path), 2, 2 * piece, 0).tolist() == [[0, 2400], [70, 14]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b\n0,1\n2,3", "line 1: 'a' is not a count"),
        ("0,1\n\n2,-3", "line 3: '-3' is not a count"),
        ("0;1.000\n2;3", "'1.000' is not a count"),
        ("0,nan\n2,1e999999999", "'nan' is not a count"),
        ("0,1\n2", "line 2: it has 1 counts, but there are 2 ranks"),
        ("0,1", "1 rows, but there are 2 ranks"),
        ("0,0\n0,0", "all its counts are zero"),
        (np.ones(4), r"shape \(4,\)"),
        (np.array([[1, 2], [3, 0.5]]), "row 1: '0.5' is not a count"),
        (np.array([[1, 2], [3, None]]), "no .npy file of numbers"),
    ],
)
def test_a_wrong_file_is_refused_by_name(tmp_path, content, words):
    if isinstance(content, str):
        (path := tmp_path / "traffic.csv").write_text(content)
    else:
        np.save(path := tmp_path / "traffic.npy", content)
    with pytest.raises(InputError, match=f"{path.name}: .*{words}"):
        read_counts(path, 2)
