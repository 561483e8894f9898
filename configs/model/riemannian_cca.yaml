_target_: plicca.RiemannianCCA
