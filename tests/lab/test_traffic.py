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


THREE = [[0, 1200, 5], [35, 0, 7], [9, 8, 0]]


@pytest.mark.parametrize(
    "text",
    [
        ",0,1,2\n0,0,1200,5\n1,35,0,7\n2,9,8,0",  # pandas, as it is
        "0,1,2\n0,1200,5\n35,0,7\n9,8,0",  # index=False
        "0,0,1200,5\n1,35,0,7\n2,9,8,0",  # header=False
        "from,h0,h1,h2\nh0,0,1200,5\nh1,35,0,7\nh2,9,8,0",
        "from,1,2,3\n1,0,1200,5\n2,35,0,7\n3,9,8,0",
        "h0,h1,h2\n,1200.0,5.0\n35.0,,7.0\n9.0,8.0,",
        "   0     1  2\n0  0  1200  5\n1  35    0  7\n2  9     8  0",  # to_string
        ",1200,5\n35,,7\n9,8,",
        "NaN,1200,5\n35,NaN,7\n9,8,NaN",  # na_rep
        ",a,b,c\na,X,1200,5\nb,35,X,7\nc,9,8,X",
        ",10.0.1.1,10.0.1.2,10.0.2.1\n10.0.1.1,0,1200,5\n10.0.1.2,35,0,7\n10.0.2.1,9,8,0",
        "a\t\t1200\t5\nb\t35\t-\t7\nc\t9\t8\t",
        "0.000,1200.000,5.000\n35.000,0.000,7.000\n9.000,8.000,0.000",
        "0,00;1200,00;5,00\n35,00;0,00;7,00\n9,00;8,00;0,00",
        "sep=,\n0,1200,5\n35,0,7\n9,8,0",
        "sep=|\n0|1200|5\n35|0|7\n9|8|0",
        "Traffic; in elements,,,\n,,,\n,0,1200,5\n,35,0,7\n,9,8,0",
    ],
)
def test_a_csv_from_pandas_or_a_spreadsheet(tmp_path, text):
    (path := tmp_path / "traffic.csv").write_text(text)
    assert read_counts(path, 3).tolist() == THREE


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0,1,2\n4,1200,5\n35,4,7", "line 1 could be headings or rank 0's counts"),
        ("1,2,3\n0,1200,5\n35,0,7", "line 1 could be headings or rank 0's counts"),
        ("0,0,1200\n1,35,0\n2,9,8", "the first column could be an index or"),
        (",0,1\n0,0,1200\n1,35,0", "it has 2 rows below its headings, but there are 3 ranks"),
        (",0,1,2\n0,0,1200,5\n2,9,8,0", "it has 2 rows below its headings"),
        (",a,b,c\nb,35,0,7\na,0,1200,5\nc,9,8,0", "line 2: its label is 'b', but .* is 'a'"),
        ("#DIV/0!,1,5\n35,0,7\n9,8,0", "line 1: '#DIV/0!' is not a count"),
        ("0,1,5\n35,0,7\n9,8,0\n44,9,12", "it has 4 rows, .* no line of totals"),
        ("from,to,n\na,b,1\na,c,2\nb,a,3\nb,c,4\nc,a,5\nc,b,6", "a sender, a receiver and a count"),
        ("0,,5\n35,0,7\n9,8,0", "line 1: the count for rank 1 is empty"),
        ('0,"1,200",5\n35,0,7\n9,8,0', "'1,200' is not a count: its ',' could"),
    ],
)
def test_a_csv_that_could_be_misread_is_refused(tmp_path, text, words):
    (path := tmp_path / "traffic.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        read_counts(path, 3)


@pytest.mark.parametrize("first", ["0.0,1,2", "0,1,2\n0,1,2"])
def test_counts_that_look_like_headings_can_be_told_apart(tmp_path, first):
    (path := tmp_path / "traffic.csv").write_text(f"{first}\n3,4,5\n6,7,8")
    assert read_counts(path, 3).tolist() == np.arange(9).reshape(3, 3).tolist()


def test_a_file_is_taken_as_it_is_or_scaled(tmp_path):
    np.save(path := tmp_path / "traffic.npy", np.array(MATRIX, np.float32))
    piece = mean_piece(read_counts(path, 2))
    assert counts_of(str(path), 2, piece, 0).tolist() == MATRIX
    assert counts_of(str(path), 2, 2 * piece, 0).tolist() == [[0, 2400], [70, 14]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b\n0,1\nx,2", "line 3: 'x' is not a count"),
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
