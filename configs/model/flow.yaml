_target_: plicca.ConditionalFlow
