_target_: plicca.ConditionalVAE
