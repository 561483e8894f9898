_target_: plicca.CovarianceCompletion
