import gzip
import io
import struct
import zipfile
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

from plicca.core.errors import InputError
from plicca.io import Layout, limits

HUGE = (30_000, 30_000, 3000)


def npy_claiming(shape):
    stored = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stored, header)
    return stored.getvalue() + bytes(64)


def test_small_files_that_claim_huge_arrays_are_refused(refused):
    Path("y.npy").write_bytes(npy_claiming(HUGE))
    with zipfile.ZipFile("y.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("y.npy", npy_claiming((10**6, 10**6)))
    header = nib.Nifti1Header()
    header.set_data_shape(HUGE)
    header["vox_offset"] = 352
    Path("y.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    Path("y.thickness").write_bytes(b"\xff\xff\xff" + struct.pack(">3i", 2**31 - 1, 0, 1))
    image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(np.zeros(7, np.float32))])
    Path("y.gii").write_bytes(image.to_bytes().replace(b'Dim0="7"', b'Dim0="70000000000"'))
    savemat("y.mat", {"y": np.zeros((7, 9))})
    sizes = struct.pack("<2i", 7, 9), struct.pack("<2i", 10**6, 10**6)
    Path("y.mat").write_bytes(Path("y.mat").read_bytes().replace(*sizes))
    for path in ("y.npy", "y.npz", "y.nii.gz", "y.thickness", "y.gii", "y.mat"):
        refused(f"{path}.*limit", y=path)
    refused("y.npz.*limit", x="y.npz")


def test_a_picture_that_claims_too_many_pixels_is_refused(refused):
    Image.new("L", (1, 1)).save("y.png")
    stored = bytearray(Path("y.png").read_bytes())
    for side in (9000, 10**6):
        stored[16:24] = struct.pack(">2I", side, side)
        stored[29:33] = struct.pack(">I", zlib.crc32(stored[12:29]))
        Path("y.png").write_bytes(stored)
        refused("y.png.*limit", y="y.png")


def test_files_that_really_unpack_to_too_much_are_refused(refused, monkeypatch):
    monkeypatch.setattr(limits, "_ALWAYS_UNPACKED_BYTES", 1000)
    np.savez_compressed("y.npz", y=np.zeros((1000, 1000)))
    savemat("y.mat", {"y": np.zeros((1000, 1000))}, do_compression=True)
    Path("y.csv.gz").write_bytes(gzip.compress(b"0,0\n" * 10**6))
    pd.DataFrame({"a": [1, 2]}).to_excel("y.xlsx")
    with zipfile.ZipFile("y.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(10**7))
    for path in ("y.npz", "y.mat", "y.csv.gz", "y.xlsx"):
        refused(f"{path} would unpack", y=path)


def test_nothing_is_unpickled(refused):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    np.save("y.npy", np.array([Toucher()]))
    np.savez("y.npz", y=np.ones((1, 2)), id=np.array([Toucher()]))
    for path in ("y.npy", "y.npz"):
        refused("pickled", y=path)
    assert not Path("touched").exists()


def test_a_missing_or_damaged_layout_is_one_line(read):
    with pytest.raises(InputError, match="holds no layout"):
        Layout.load(".")
    np.savez("layout.npz", json=np.frombuffer(b'{"format_version": 1}', np.uint8))
    with pytest.raises(InputError, match="Cannot read"):
        Layout.load(".")
