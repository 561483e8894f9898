"""Real pairs of views, as (X, y, number of modes), and their splits."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from benchmarks.common import data_folder


def abide():
    """148 cortical thicknesses against age, sex, diagnosis, three IQs and motion."""
    folder = data_folder("abide-thickness")
    columns = ["AGE_AT_SCAN", "SEX", "DX_GROUP", "FIQ", "VIQ", "PIQ", "func_mean_fd"]
    people = pd.read_csv(folder / "Phenotypic_V1_0b_preprocessed1.csv", na_values=[-9999])
    people = people.set_index("FILE_ID")[columns].dropna().drop("no_filename", errors="ignore")
    sides = [
        pd.read_csv(folder / f"{side}.aparc.a2009s_table_thickness.tsv", sep="\t", index_col=0)
        for side in ("lh", "rh")
    ]
    thickness = pd.concat([side.iloc[:, :-1] for side in sides], axis=1)
    shared = people.index.intersection(thickness.index)
    return people.loc[shared].to_numpy(float), thickness.loc[shared].to_numpy(float), 3


def _mfeat_view(name):
    return pd.read_csv(data_folder("mfeat") / f"mfeat-{name}.csv").to_numpy(float)[:, :-1]


def mfeat():
    """Digits of 16 × 15 pixels against their 76 Fourier coefficients."""
    return _mfeat_view("fou"), _mfeat_view("pix").reshape(-1, 16, 15), 10


def morphology():
    """400 digits' Fourier coefficients against six measures of shape."""
    return _mfeat_view("mor")[::5], _mfeat_view("fou")[::5], 3


def digit_halves():
    """The lower half of 8 × 8 digits against the pixels of the upper half."""
    images = load_digits().images[:900]
    upper = images[:, :4].reshape(len(images), -1)
    return upper[:, upper.std(0) > 1], images[:, 4:], 5


def spectra():
    """Infrared spectra of purees against being strawberry and five absorbances not among them."""
    table = pd.read_csv(data_folder("strawberry-purees") / "MIR_Fruit_purees.csv")[::3]
    values = table.iloc[:, :-1].to_numpy(float)
    return np.c_[table["target"] == "Strawberry", values[:, 170:230:12]], values[:, :120], 3


def nutrimouse():
    """120 liver genes against 21 fatty acids in 40 mice."""
    folder = data_folder("nutrimouse")
    return *(pd.read_csv(folder / f"{name}.csv").to_numpy(float) for name in ("lipid", "gene")), 2


def split(X, y, seed):
    """X, y, new X and new y of a 70/30 split."""
    X, new_X, y, new_y = train_test_split(X, y, test_size=0.3, random_state=seed)
    return X, y, new_X, new_y
