"""Tests and selection frequencies on two real studies: `python -m benchmarks.inference_real`."""

import numpy as np
import pandas as pd

import plicca
from benchmarks.common import data_folder, print_table


def abide():
    """148 cortical thicknesses, without the effects of site and head motion."""
    folder = data_folder("abide-thickness")
    halves = [folder / f"{side}.aparc.a2009s_table_thickness.tsv" for side in ("lh", "rh")]
    Y = pd.concat(
        [pd.read_csv(half, sep="\t", index_col=0).iloc[:, :-1] for half in halves], axis=1
    )
    people = pd.read_csv(folder / "Phenotypic_V1_0b_preprocessed1.csv", na_values=[-9999])
    people = people.set_index("FILE_ID").loc[Y.index].dropna(subset="func_mean_fd")
    X = people[["AGE_AT_SCAN", "SEX", "DX_GROUP", "FIQ", "VIQ", "PIQ"]]
    confounds = people[["SITE_ID", "func_mean_fd"]]
    return X, Y.loc[X.index], {"confounds": confounds}, people["SITE_ID"], 4


def tracts():
    """Anisotropy along the corpus callosum. Patients have up to eight visits, controls one."""
    folder = data_folder("dti-tracts")
    Y = np.load(folder / "profiles.npz")["cca"]
    whole = np.isfinite(Y).all(1)
    people = pd.read_csv(folder / "covariates.csv")[whole]
    return people[["case", "sex", "pasat"]], Y[whole], {"groups": people["ID"]}, None, 2


def main():
    for study in (abide, tracts):
        X, Y, design, blocks, n_modes = study()
        model = plicca.SparseCCA(n_modes, random_state=0).fit(X, Y, **design)
        test = plicca.permutation_test(model, X, Y, blocks=blocks, **design, random_state=0)
        boot = plicca.bootstrap(model, X, Y, **design, random_state=0)
        passed = np.count_nonzero(boot.y_loadings_thresholded, axis=0)
        print(f"{study.__name__}: {len(X)} rows\n")
        print_table(
            ["mode", "held-out correlation", "95% interval", "p", "entries of Y that pass"],
            [
                [
                    mode + 1,
                    f"{r:.2f}",
                    f"{low:.2f} to {high:.2f}",
                    test.p_values[mode],
                    passed[mode],
                ]
                for mode, (r, (low, high)) in enumerate(
                    zip(model.cv_correlations_, model.cv_intervals_, strict=True)
                )
            ],
        )
        print_table(["variable", *X.columns], [["selected in", *boot.selection_frequency]])


if __name__ == "__main__":
    main()
