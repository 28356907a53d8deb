"""The ranks' output arrives line by line, whole and in order."""

from collections import defaultdict

from wiresum_lab.emulator.output import Output


def test_nothing_is_lost_from_a_pipe_that_stays_open(tmp_path):
    seen = defaultdict(list)
    output = Output(tmp_path, 2, lambda rank, line: seen[rank].append(line))
    lines = [b"%d \xff\r%s\n" % (number, b"x" * (number % 300)) for number in range(5000)]
    with output.pipes(0)[0].open("wb") as orphaned:
        orphaned.write(b"".join(lines) + b"unfinished")
        orphaned.flush()
        output.pipes(1)[0].write_bytes(b"y" * 3_000_000)
        assert output.drain() == 0
    assert seen[0] == [*lines, b"unfinished\n"]
    assert len(seen[1]) == 3
    assert b"".join(seen[1]).replace(b"\n", b"") == b"y" * 3_000_000
