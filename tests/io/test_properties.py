import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from PIL import Image
from scipy.io import savemat

from plicca.core.errors import InputError
from plicca.io import DataSettings, parsing, read_study, read_table, write_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


blocks = hnp.arrays(
    float,
    hnp.array_shapes(min_dims=2, max_dims=2, max_side=6),
    elements=st.floats(-1e6, 1e6, allow_subnormal=False) | st.just(np.nan),
)


@settings(max_examples=100)
@given(
    values=blocks,
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|."]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    gap=st.sampled_from(["", "n/a", "NaN"]),
    title=st.sampled_from(["", "\ufeff", "Wave 2\n\n"]),
    index=st.booleans(),
)
def test_a_table_survives_any_dialect(folder, values, dialect, line_end, gap, title, index):
    frame = pd.DataFrame(values).add_prefix("v")
    frame.insert(0, "id", [f"{row:03}" for row in range(len(frame))])
    options = {"sep": dialect[0], "decimal": dialect[1], "lineterminator": line_end}
    text = title + frame.to_csv(index=index, na_rep=gap, **options)
    (folder / "a.csv").write_bytes(text.encode())
    table = read_table(folder / "a.csv", DataSettings(decimal=dialect[1]))
    pd.testing.assert_frame_equal(table, frame, check_dtype=False, rtol=1e-13, atol=0)


cells = st.sampled_from(
    ["1", "-2.5", "1e3", " 4", "5 ", "", "NA", "1,5", "True", '"7"', "x", "007"]
)


@settings(max_examples=100)
@given(
    st.lists(st.tuples(cells, *[st.sampled_from(["1.5", "2", ""])] * 3, cells, cells), min_size=1),
    st.sampled_from(".,"),
)
def test_the_quick_parser_agrees_with_the_general_one(rows, decimal):
    lines = [";".join(row).encode() for row in rows]
    dialect = parsing.Dialect(";", decimal, {0})
    values, texts = parsing.parse(b"\n".join(lines), 6, dialect)
    if quick := parsing.parse_block(lines, list(rows[0]), dialect):
        np.testing.assert_equal(quick, (values, texts))


def test_pieces_of_a_large_table_keep_their_order(folder, monkeypatch):
    monkeypatch.setattr(parsing, "_CELLS_AT_ONCE", 20)
    frame = pd.DataFrame(np.arange(500.0).reshape(100, 5) / 4).add_prefix("v")
    frame.insert(0, "id", [f"s{row}" for row in range(100)])
    pd.testing.assert_frame_equal(read_table(write_table(frame, folder / "a.csv")), frame)


@settings(max_examples=60)
@given(st.lists(st.text('=+-@,;"\t a<é\n', max_size=4), min_size=2, max_size=5))
def test_written_text_is_inert_and_comes_back(folder, stems):
    ids = [f"{stem}s{row}" for row, stem in enumerate(stems)]
    path = write_table(pd.DataFrame({"id": ids, "a": -0.5, "b": 1.5}), folder / "a.csv")
    assert not any(cell.lstrip(" ")[0] in "=+-@\t\n" for cell in pd.read_csv(path).id)
    assert read_table(path).id.tolist() == [name.strip() for name in ids]


subjects = st.lists(st.integers(1, 12), min_size=1, unique=True).map(lambda own: [*own, 13, 14])


@given(subjects, subjects, st.sampled_from(["{}", "{:03}", "sub-{:02}", "{}.0"]))
def test_a_join_pairs_each_shared_subject_with_itself(folder, in_x, in_y, spelling):
    (folder / "x.csv").write_text("id,a\n" + "".join(f"{i:03},{i}\n" for i in in_x))
    (folder / "y.csv").write_text("id,b\n" + "".join(f"{spelling.format(i)},{i}\n" for i in in_y))
    study = read_study(DataSettings(x=folder / "x.csv", y=folder / "y.csv"))
    assert study.x.a.tolist() == study.y[:, 0].tolist() == sorted({*in_x} & {*in_y})
    assert len(study.dropped) == len({*in_x} ^ {*in_y})


def reads_or_gives_one_line(**given):
    try:
        study = read_study(DataSettings(**given))
    except InputError as error:
        return "\n" not in str(error)
    return len(study.ids) == len(study.x if study.y is None else study.y) > 0


pieces = [
    "id",
    "a",
    "1",
    "2.5",
    "007",
    "NA",
    "-9999",
    ",",
    ",",
    ";",
    "\t",
    " ",
    "\n",
    "\n",
    '"',
    "#",
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(pieces), max_size=30).map("".join), st.sampled_from("xy"))
def test_any_text_gives_a_table_or_one_line(folder, text, side):
    (folder / "a.csv").write_text(text)
    assert reads_or_gives_one_line(**{side: folder / "a.csv"})


VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)
WRITERS = {
    "a.npy": lambda path: np.save(path, VALUES),
    "a.npz": lambda path: np.savez_compressed(path, y=VALUES, id=list("abcd")),
    "a.mat": lambda path: savemat(path, {"y": VALUES}, do_compression=True),
    "a.nii": nib.Nifti1Image(VALUES.reshape(2, 2, 3, 2), np.eye(4)).to_filename,
    "a.mgh": nib.MGHImage(VALUES.reshape(6, 1, 1, 4), np.eye(4)).to_filename,
    "a.gii": nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(VALUES[0])]).to_filename,
    "a.png": Image.fromarray(VALUES.astype(np.uint8)).save,
    "a.xlsx": pd.DataFrame(VALUES).add_prefix("v").to_excel,
}


@pytest.mark.parametrize("name", WRITERS)
@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(1, 255)), max_size=3))
def test_any_damage_gives_values_or_one_line(folder, name, changes):
    WRITERS[name](folder / name)
    stored = bytearray((folder / name).read_bytes())
    for place, change in changes:
        stored[int(place * len(stored))] ^= change
    (folder / name).write_bytes(stored)
    assert reads_or_gives_one_line(y=folder / name)
