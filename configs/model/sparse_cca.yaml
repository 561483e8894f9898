_target_: plicca.SparseCCA
