"""Readers and writers of tables and imaging files.

study = read_study(DataSettings(x="people.csv", y="thickness.csv"))
study.layout.save(run_folder)
study.layout.write_maps(maps, run_folder / "loadings", names=["mode_1", "mode_2"])

layout = Layout.load(run_folder)
new = read_study(dataclasses.replace(layout.settings, x="new.csv"), layout)
"""

from plicca.io.curves import CurveData, read_curves
from plicca.io.layout import Layout
from plicca.io.meshes import read_mesh
from plicca.io.settings import DataSettings
from plicca.io.study import Study, read_study
from plicca.io.tables import read_table
from plicca.io.writing import write_table

__all__ = [
    "CurveData",
    "DataSettings",
    "Layout",
    "Study",
    "read_curves",
    "read_mesh",
    "read_study",
    "read_table",
    "write_table",
]
