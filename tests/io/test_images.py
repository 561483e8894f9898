from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nibabel import cifti2, freesurfer, gifti
from PIL import Image
from scipy.io import savemat

from plicca.core.errors import InputError
from plicca.io import Layout, read_mesh, store

AFFINE = np.array([[-2, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2.5, -72], [0, 0, 0, 1]])
VOLUMES = np.random.default_rng(0).normal(size=(3, 4, 5, 2)).astype(np.float32)
SURFACES = VOLUMES.reshape(3, -1)[:, :6]
BRAIN = cifti2.BrainModelAxis.from_surface([0, 2, 3, 5], 6, "cortex_left")
BRAIN += cifti2.BrainModelAxis.from_mask(np.ones((1, 1, 2)), "thalamus_left", AFFINE)
VERTICES = np.random.default_rng(1).normal(size=(6, 3)).astype(np.float32)
FACES = np.array([[0, 1, 2], [0, 2, 3], [2, 3, 5], [3, 4, 5]], dtype=np.int32)


def save_nifti(path, values, affine=AFFINE):
    image = nib.Nifti1Image(values, affine)
    image.set_sform(affine, "mni")
    image.to_filename(path)


def save_gifti(path, values, structure="CortexLeft"):
    meta = gifti.GiftiMetaData(AnatomicalStructurePrimary=structure)
    frames = [gifti.GiftiDataArray(frame) for frame in np.atleast_2d(values)]
    nib.GiftiImage(meta=meta, darrays=frames).to_filename(path)


def save_cifti(path, values, axis=BRAIN):
    values = np.atleast_2d(values)
    rows = cifti2.ScalarAxis([f"{path} {k}" for k in range(len(values))])
    nib.Cifti2Image(values, (rows, axis)).to_filename(path)


def save_mgh(path, values):
    nib.MGHImage(values.reshape(-1, 1, 1), AFFINE + values[0] * np.eye(4, k=3)).to_filename(path)


def load_frames(paths):
    return np.moveaxis(nib.load(paths[0]).get_fdata(), -1, 0).squeeze()


FORMATS = {
    ".nii.gz": (VOLUMES, save_nifti, load_frames),
    ".nii": (VOLUMES, save_nifti, load_frames),
    ".mgz": (SURFACES, save_mgh, load_frames),
    ".func.gii": (SURFACES, save_gifti, lambda paths: nib.load(paths[0]).agg_data()),
    ".dscalar.nii": (SURFACES, save_cifti, lambda paths: nib.load(paths[0]).get_fdata()),
    ".thickness": (
        SURFACES,
        freesurfer.write_morph_data,
        lambda paths: [freesurfer.read_morph_data(path) for path in paths],
    ),
    ".tif": (
        VOLUMES[..., 0],
        lambda path, values: Image.fromarray(values).save(path),
        lambda paths: [np.asarray(Image.open(path)) for path in paths],
    ),
    ".png": (
        (128 + 40 * VOLUMES.reshape(3, -1)[:, :24].reshape(3, 4, 2, 3)).astype(np.uint8),
        lambda path, values: Image.fromarray(values).save(path),
        lambda paths: [np.asarray(Image.open(path)) for path in paths[:-1]],
    ),
    ".npy": (VOLUMES, np.save, lambda paths: np.load(paths[0])),
    ".mat": (VOLUMES, lambda path, v: savemat(path, {"a": v}), lambda paths: np.load(paths[0])),
}


def save_each(ending, stack=None):
    values, save, _ = FORMATS[ending]
    for index, subject in enumerate(values if stack is None else stack):
        save(f"s{index}{ending}", subject)
    return f"s{{id}}{ending}"


@pytest.mark.parametrize("ending", FORMATS)
def test_maps_go_back_as_the_subjects_came(read, write, ending):
    values, _, load = FORMATS[ending]
    study = read(x=write("x.csv", "id,age\n2,30\n0,10\n9,0\n1,20\n"), y=save_each(ending))
    np.testing.assert_array_equal(study.y, values)
    assert study.x.age.tolist() == [10, 20, 30]
    study.layout.save(".")
    layout = Layout.load(".")
    np.testing.assert_array_equal(load(layout.write_maps(study.y, "out/maps")), values)
    np.testing.assert_array_equal(read(layout, y=f"s{{id}}{ending}").y, values)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("ending", FORMATS)
def test_a_truncated_file_is_named(refused, ending):
    pattern, cut = save_each(ending), Path(f"s1{ending}")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    refused(f"s1{ending}", y=pattern)


def test_a_mask_picks_voxels_and_maps_keep_the_affine(read, write):
    mask = VOLUMES[0] > 0
    save_nifti("mask.nii", mask.astype(np.uint8))
    save_nifti("all.nii.gz", np.moveaxis(VOLUMES, 0, -1))
    x, ids = write("x.csv", "id,age\na,1\nb,2\nc,3\n"), write("ids.txt", "c\na\nb\n")
    study = read(x=x, y="all.nii.gz", y_id=ids, mask="mask.nii")
    np.testing.assert_array_equal(study.y, VOLUMES[[1, 2, 0]][:, mask])
    written = nib.load(study.layout.write_maps(study.y[:1], "loadings")[0])
    np.testing.assert_array_equal(written.get_fdata(), VOLUMES[1] * mask)
    np.testing.assert_array_equal(written.affine, AFFINE)
    assert written.header["sform_code"] == 4
    np.testing.assert_array_equal(read(study.layout, y=save_each(".nii")).y, VOLUMES[:, mask])


def test_other_grids_affines_and_structures_are_refused_by_name(read, refused):
    layout = read(y=(pattern := save_each(".nii"))).layout
    save_nifti("s1.nii", VOLUMES[1], AFFINE @ np.diag([-1, 1, 1, 1]))
    refused(r"s1\.nii does not fit s0\.nii.*affine", y=pattern)
    refused(r"The mask s1\.nii.*affine", y=pattern, mask="s1.nii")
    refused(r"s1\.nii.*model was fitted on.*affine", layout, y="s1.nii")
    save_nifti("s1.nii", VOLUMES[1, :3])
    refused(r"s1\.nii.*grid", y=pattern)
    pattern = save_each(".func.gii")
    save_gifti("s2.func.gii", SURFACES[2], "CortexRight")
    refused(r"s2\.func\.gii.*CortexRight", y=pattern)
    pattern = save_each(".dscalar.nii")
    save_cifti("s2.dscalar.nii", SURFACES[2], BRAIN[[1, 0, 2, 3, 4, 5]])
    refused(r"s2\.dscalar\.nii.*other brain structures", y=pattern)


def test_a_background_of_nan_is_no_gap_but_a_hole_is(read, refused):
    stack = VOLUMES.copy()
    stack[:, 0] = np.nan
    np.testing.assert_array_equal(read(y=save_each(".nii", stack)).y, np.nan_to_num(stack))
    stack[2, 1, 3, 0] = np.nan
    refused("NaN.*subject '2' in position 1, 3, 0", y=save_each(".nii", stack))


def test_hemispheres_lie_side_by_side_and_part_again(read, refused, write):
    for subject, values in zip("abc", SURFACES, strict=True):
        Path(f"sub-{subject}").mkdir()
        save_gifti(f"sub-{subject}/sub-{subject}_L.gii", values)
        save_gifti(f"sub-{subject}/sub-{subject}_R.gii", -values, "CortexRight")
    freesurfer.write_geometry("lh.white", VERTICES, FACES)
    label = write("cortex.label", "#\n4\n" + "".join(f"{v} 0 0 0 0\n" for v in (0, 2, 3, 5)))
    patterns = [f"sub-{{id}}/sub-{{id}}_{side}.gii" for side in "LR"]
    study = read(y=patterns, mask=label, mesh=["lh.white"] * 2)
    kept = SURFACES[:, [0, 2, 3, 5]]
    np.testing.assert_array_equal(study.y, np.hstack([kept, -kept]))
    assert study.mesh[1].tolist() == [[0, 1, 2], [1, 2, 3], [4, 5, 6], [5, 6, 7]]
    left, right = study.layout.write_maps(study.y[:1], "mode")
    assert (left.name, right.name) == ("mode_lh.func.gii", "mode_rh.func.gii")
    assert nib.load(right).meta["AnatomicalStructurePrimary"] == "CortexRight"
    np.testing.assert_array_equal(nib.load(right).agg_data(), -SURFACES[0] * [1, 0, 1, 1, 0, 1])
    refused("CortexRight, not CortexLeft", study.layout, y=patterns[::-1])
    refused("6 vertices.*12", y=patterns, mesh="lh.white")


def test_cifti_keeps_its_axis_and_finds_its_vertices(read, refused):
    save_cifti("all.dscalar.nii", SURFACES)
    written = nib.load(read(y="all.dscalar.nii").layout.write_maps(SURFACES[:1], "a", ["one"])[0])
    assert written.header.get_axis(1) == BRAIN
    assert written.header.get_axis(0).name.tolist() == ["one"]
    np.savez("mesh.npz", vertices=VERTICES, faces=FACES)
    refused("voxels", y="all.dscalar.nii", mesh="mesh.npz")
    save_cifti("cortex.dscalar.nii", BRAIN.surface_mask.astype(np.float32))
    vertices, _ = read(y="all.dscalar.nii", mesh="mesh.npz", mask="cortex.dscalar.nii").mesh
    np.testing.assert_array_equal(vertices, VERTICES[[0, 2, 3, 5]])


def test_parcel_series(read):
    parcels = cifti2.ParcelsAxis.from_brain_models([("V1", BRAIN[:2]), ("V2", BRAIN[2:4])])
    for name in "ab":
        image = nib.Cifti2Image(SURFACES[:, :2], (cifti2.SeriesAxis(0, 2, 3), parcels))
        image.to_filename(f"{name}.ptseries.nii")
    study = read(y="{id}.ptseries.nii")
    np.testing.assert_array_equal(study.y, [SURFACES[:, :2]] * 2)
    assert study.y_names == ["V1", "V2"]
    assert nib.load(study.layout.write_maps(np.eye(2), "a")[0]).header.get_axis(1) == parcels
    assert study.layout.write_maps(np.ones((1, 2, 2)), "edges")[0].name == "edges.npy"


def test_signed_maps_lie_about_mid_grey(read):
    Image.fromarray(np.uint8([[0, 255], [9, 9]])).save("a.png")
    picture, exact = read(y="{id}.png").layout.write_maps([[[-0.5, 0.5], [0, 0.25]]], "loadings")
    assert np.asarray(Image.open(picture)).tolist() == [[0, 255], [128, 191]]
    assert np.load(exact)[0, 1, 1] == 0.25


def test_series_may_differ_in_length_and_order_of_regions(read, refused, write):
    write("a.tsv", "time\tV1\tV2\n0\t1.5\t2\n2\t3\t4\n4\t5\t6\n")
    write("b.tsv", "V2\tV1\n2\t1\n4\t3.5\n0\t0\n0\t1\n")
    study = read(y="{id}.tsv")
    assert [series[:2].tolist() for series in study.y] == [[[1.5, 2], [3, 4]], [[1, 2], [3.5, 4]]]
    assert (study.y_names, study.layout.y_shape) == (["V1", "V2"], (-1, 2))
    write("c.tsv", "V1\tMT\n2\t1\n4\t3.5\n1\t1\n")
    refused(r"c\.tsv.*'MT'", y="{id}.tsv")
    refused("No file matches", y="{id}.1D")


def test_two_files_of_one_subject_are_a_duplicate(refused, write):
    for name in ("a_run-1", "a_run-2", "b_run-1"):
        write(f"{name}.txt", "1.5 2.5\n0.5 1.5\n")
    refused("duplicated ID 'a'", y="{id}_run-*.txt")


def test_freesurfer_stats_of_each_subject(read, write):
    head = "# Title\n# ColHeaders StructName NumVert ThickAvg\n"
    write("a/lh.aparc.stats", head + "cuneus  100 2.5\ninsula 200 3.1\n")
    write("b/lh.aparc.stats", head + "insula 210 3.2\ncuneus  110 2.4\n")
    study = read(y="{id}/lh.aparc.stats")
    assert (study.y.tolist(), study.y_names[0]) == ([[2.5, 3.1], [2.4, 3.2]], "lh_cuneus")
    assert read(y="{id}/lh.aparc.stats", key="NumVert").y[1].tolist() == [110, 210]


def test_meshes(write):
    arrays = [gifti.GiftiDataArray(VERTICES, "pointset"), gifti.GiftiDataArray(FACES, "triangle")]
    nib.GiftiImage(darrays=arrays).to_filename("a.surf.gii")
    freesurfer.write_geometry("lh.pial", VERTICES, FACES)
    savemat("a.mat", {"vertices": VERTICES, "faces": FACES + 1.0})
    for path in ("a.surf.gii", "lh.pial", "a.mat"):
        vertices, faces = read_mesh(path)
        np.testing.assert_array_equal(vertices, VERTICES)
        np.testing.assert_array_equal(faces, FACES)
    np.savez("bad.npz", vertices=VERTICES, faces=FACES + 1)
    for path in ("bad.npz", write("a.obj", "v 0 0 0")):
        with pytest.raises(InputError, match=path):
            read_mesh(path)


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 16)


def test_a_large_array_stays_in_its_file_and_x_follows_it(all_is_large, read, write):
    np.save("y.npy", VOLUMES)
    ids = write("ids.txt", "c\na\nb\n")
    study = read(x=write("x.csv", "id,age\na,1\nb,2\nc,3\n"), y="y.npy", y_id=ids)
    assert Path(study.y.filename).name == "y.npy"
    assert study.x.age.tolist() == [3, 1, 2]
    fewer = read(x=write("x.csv", "id,age\nb,2\nc,3\n"), y="y.npy", y_id=ids).y
    assert isinstance(fewer, np.memmap)
    np.testing.assert_array_equal(fewer, VOLUMES[[0, 2]])


def test_large_studies_are_gathered_on_disk(all_is_large, read, refused, write):
    np.savez_compressed("y.npz", y=np.asfortranarray(VOLUMES))
    Path("scratch").mkdir()
    for y in (save_each(".nii.gz"), "y.npz"):
        values = read(y=y, scratch="scratch").y
        assert isinstance(values, np.memmap)
        np.testing.assert_array_equal(values, VOLUMES)
    assert not any(Path("scratch").iterdir())
    refused("data.scratch", y="y.npz", scratch="absent")
    series = read(y=save_each(".npy", [VOLUMES[0, 0], VOLUMES[1, 0, :3]])).y
    assert all(isinstance(part, np.memmap) for part in series)
    np.testing.assert_array_equal(series[1], VOLUMES[1, 0, :3])
