"""Which other P4 programs the controller takes, and what it says of the rest."""

import codecs
import shutil

import pytest

from tests.pages import CLONE
from wiresum_controller.program import SHIPPED, Entry, changes, entries_among, installation
from wiresum_controller.variants import load_program
from wiresum_lab.model.options import parse_options
from wiresum_p4runtime.messages import p4rt
from wiresum_topologies.shapes import star
from wiresum_topologies.units import InputError

EXAMPLE = CLONE / "examples/variant/steer_all.json"
P4INFO = SHIPPED.p4info_file.read_text()


@pytest.fixture
def variant(tmp_path):
    def write(p4info=P4INFO, ending=".p4info.txtpb"):
        shutil.copy(str(SHIPPED.json_file), tmp_path / "mine.json")
        (tmp_path / f"mine{ending}").write_bytes(p4info.encode())
        return tmp_path / "mine.json"

    return write


def test_the_example_is_taken_and_has_a_counter_of_its_own():
    counters = [
        {c.preamble.name for c in p.p4info.counters} for p in (load_program(EXAMPLE), SHIPPED)
    ]
    assert counters[0] - counters[1] == {"steered"}


def test_files_as_an_editor_on_windows_saves_them(variant):
    file = variant("\ufeff" + P4INFO.replace("\n", "\r\n"), ".p4.p4info.txt")
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes())
    assert load_program(file).config == SHIPPED.config


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('alias: "members"', 'alias: "others"', "lacks the table members; the action choose in"),
        ('"lifetime"', '"age"', "the action configure in the table settings with .* lifetime"),
        ("match_type: LPM", "match_type: EXACT", r"destination: lpm bit<32> \(it has .*: exact"),
        ('"detours"', '"bends"', "lacks the counter detours"),
        ('name: "Arrive.hosts"', 'name: "Arrive.guests"', "Arrive.guests, and mine.json has none"),
        ("tables {", "tables {{", "is not P4Info"),
    ],
)
def test_what_a_program_lacks_is_named(variant, old, new, named):
    assert old in P4INFO
    with pytest.raises(InputError, match=named):
        load_program(variant(P4INFO.replace(old, new)))


def test_files_that_are_no_program(variant, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    file = variant(ending=".txt")
    (tmp_path / "mine.p4").touch()
    for name, cause in [
        ("mine.json", "needs its P4Info beside it"),
        ("mine.txt", "must be a .p4 source"),
        ("other.json", "cannot read .*other.json"),
        ("other.p4", "there is no file"),
        ("mine.p4", "p4c-bm2-ss is not on PATH"),
    ]:
        with pytest.raises(InputError, match=f"--program.*{cause}"):
            parse_options(program=tmp_path / name)
    variant().write_text("[]")
    with pytest.raises(InputError, match="is not the JSON that p4c-bm2-ss writes"):
        load_program(file)


@pytest.mark.skipif(not shutil.which("p4c-bm2-ss"), reason="p4c is not on PATH")
def test_p4cs_errors_are_passed_on(tmp_path):
    (source := tmp_path / "-mine.p4").write_text("#include <core.p4>\nconst bit<8> x = y;\n")
    with pytest.raises(InputError, match=r"(?s)mine.p4\(2\).*y"):
        parse_options(program=source)


def test_entries_in_a_variants_own_table_are_left_alone(variant):
    own = 'tables { preamble { id: 7 name: "tbl" alias: "own" } }\n'
    file = variant(P4INFO + own)
    file.write_text(file.read_text().replace('"tables":[', '"tables":[{"name":"tbl"},', 1))
    program, theirs = load_program(file), p4rt.Entity(table_entry={"table_id": 7})
    ours = Entry("members", {"candidates": 3, "index": 0}, "choose", {"port": 1})
    held = [theirs, *(update.entity for update in changes([], [ours], program))]
    assert entries_among(held, program) == [ours]
    updates = installation(star(hosts=2), star(hosts=2).switches[0], [], held, program)
    assert [each.entity for each in updates if each.type == each.DELETE] == held[1:]
